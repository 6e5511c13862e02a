"""Running sweeps as detached jobs, through Ray's Jobs API."""

import os
import secrets
import shlex
import shutil
import socket
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ray.exceptions import AuthenticationError
from ray.job_submission import JobDetails, JobStatus, JobSubmissionClient

from trocar.errors import RunError
from trocar.execution.input_files import named_modules
from trocar.execution.jobs.job import NoAnswerError
from trocar.execution.overrides import SUBMITTED, as_sent
from trocar.execution.ray import internals
from trocar.execution.ray.connection import TOKEN_REMEDY, require_listener
from trocar.execution.ray.script_folder import ScriptFolder
from trocar.storage.home import Home
from trocar.text import redact
from trocar_spaces import Space
from trocar_spaces.syntax import dump_yaml
from trocar_trainables import InputError
from trocar_trainables.environment import environment
from trocar_trainables.hashing import digest
from trocar_trainables.user_code.imports import add_code
from trocar_trainables.user_code.sources import imported_names, own_locations
from trocar_trainables.wording import some

SPACE_FILE = "trocar-space.yaml"
SCRIPT_FOLDER = "trocar-folder"
"""A script's place in a job's copy. Ray imports from the top, where its modules could hide ours."""

# Only these kinds of file are sent, so that data, weights and credentials beside the code are not.
_SENT = (".py", ".yaml", ".yml")


class _Client(JobSubmissionClient):
    def _do_request(self, method: str, endpoint: str, **options: Any) -> Any:
        """Ray's own waits for ever on a silent head, and its errors quote urllib3."""
        shown, timeout = redact(self.get_address()), 20 if method == "GET" else 600
        try:
            answer = super()._do_request(method, endpoint, timeout=timeout, **options)
        except AuthenticationError:  # It is an OSError too.
            raise
        except OSError:
            raise NoAnswerError(f"the Jobs API at {shown} does not answer.") from None
        if answer.status_code >= 500:
            raise NoAnswerError(f"the Jobs API at {shown} answers with error {answer.status_code}.")
        return answer


@dataclass
class RayJob:
    _client: JobSubmissionClient
    id: str
    _failure: str = ""
    """Why the job ended, if not by its own exit."""

    def exit_code(self) -> int | None:
        details = self._client.get_job_info(self.id)
        if details.status != JobStatus.FAILED:
            return {JobStatus.SUCCEEDED: 0, JobStatus.STOPPED: 143}.get(details.status)
        if details.driver_exit_code is None:
            self._failure = str(details.message).partition("\n")[0] + "\n"
        code = details.driver_exit_code or 1
        return 128 - code if code < 0 else code

    def log(self) -> str:
        return str(self._client.get_job_logs(self.id)) + self._failure

    def cancel(self) -> None:
        self._client.stop_job(self.id)


class Jobs:
    """The sweeps that were submitted to one cluster. `connect_jobs` makes it."""

    def __init__(self, client: JobSubmissionClient) -> None:
        self._client = client

    def running(self, sweep: str, home: Home) -> str | None:
        """The id of the job that is running this sweep in this home, if there is one."""
        last = _latest(_having(self._client.list_jobs(), sweep=sweep, home=str(home)))
        return last.submission_id if last and not last.status.is_terminal() else None

    def find(self, job: str, home: Home, ours: bool, anyones: bool) -> RayJob:
        """The job with an id, or the latest of a sweep in a home.

        Failing that, `ours` allows one in another home that was submitted from here, and `anyones`
        allows any.
        """
        jobs = self._client.list_jobs()
        if job in {known.submission_id for known in jobs}:
            return RayJob(self._client, job)
        if not (named := _having(jobs, sweep=job)):
            raise InputError(f"the cluster has no job or submitted sweep {job!r}.")
        own = _having(named, home=str(home)) or _having(named, origin=_origin()) * ours
        if last := _latest(own or named * anyones):
            return RayJob(self._client, str(last.submission_id))
        homes = some(sorted({str((each.metadata or {}).get("trocar.home")) for each in named}))
        raise InputError(
            f"the cluster has {job!r} with its home at {homes}, and not at {home}. If that sweep "
            "is yours, give its --home."
        )

    def start(
        self, job: str, sweep: str, home: Home, words: list[str], files: str, env: dict[str, str]
    ) -> None:
        """Run a command on the head, in a copy of a folder or a zip file."""
        # Ray would kill a stopped job after 3 s, before the driver has closed its MLflow runs.
        env = {"PYTHONUNBUFFERED": "1", "RAY_JOB_STOP_WAIT_TIME_S": "120"} | env
        self._client.submit_job(
            submission_id=job,
            # With `exec`, the signal that stops a job reaches the driver itself.
            entrypoint=f"exec {shlex.join(words)}",
            runtime_env={"working_dir": files, "env_vars": env},
            metadata={"trocar.sweep": sweep, "trocar.home": str(home), "trocar.origin": _origin()},
        )


def new_id() -> str:
    return f"raysubmit_{secrets.token_hex(8)}"


def _origin() -> str:
    """Stands for this user, machine and working folder."""
    return digest([os.getuid(), socket.gethostname(), str(Path.cwd())])


def _having(jobs: list[JobDetails], **facts: str) -> list[JobDetails]:
    wanted = {f"trocar.{key}": value for key, value in facts.items()}
    return [job for job in jobs if wanted.items() <= (job.metadata or {}).items()]


def _latest(jobs: list[JobDetails]) -> JobDetails | None:
    if len(live := [job for job in jobs if not job.status.is_terminal()]) > 1:
        ids = ", ".join(str(job.submission_id) for job in live)
        raise InputError(f"several sweeps of that name are running. Give --home, or an id: {ids}.")
    return max(live or jobs, key=lambda job: job.start_time or 0, default=None)


@contextmanager
def connect_jobs(address: str) -> Iterator[Jobs]:
    """Connect to a Jobs API. Ray's errors in the block become `InputError` or `RunError`."""
    shown = redact(address)
    wrong = InputError(f"{shown} is not Ray's Jobs API. Give --address as http://HOST:8265.")
    if not address.startswith(("http://", "https://")):
        raise wrong
    require_listener(shown, 443 if address.startswith("https") else 80)
    client = None
    # Ray prefers these variables to the address that it is given.
    with environment({"RAY_ADDRESS": address, "RAY_API_SERVER_ADDRESS": address}):
        internals.quiet_job_client()
        try:
            client = _Client(address)
            yield Jobs(client)
        except AuthenticationError:
            raise InputError(f"{shown} refused the token. {TOKEN_REMEDY}") from None
        except BrokenPipeError:
            # Whatever was reading the log has gone, which is no fault of the cluster.
            raise
        except NoAnswerError as error:
            raise (error if client else wrong) from None
        except (OSError, RuntimeError) as error:
            if client is None:
                raise wrong from None
            raise RunError(redact(f"the Jobs API at {shown} failed: {error}")) from None


def pack(space: Space, bundle: Path) -> None:
    """Copy the modules that the space names, and those of the user's that they import."""
    document = dump_yaml(space.model_dump(mode="json", exclude={"code"}))
    (bundle / SPACE_FILE).write_text(document, encoding="utf-8")
    add_code(space.code)
    wanted = {name.split(".")[0] for name in named_modules(space)}
    seen = {"__main__"}
    while wanted := wanted - seen:
        seen.add(name := wanted.pop())
        for place in own_locations(name):
            for file in [place] if place.is_file() else place.rglob("*"):
                if file.suffix in _SENT and file.is_file():
                    copy = bundle / file.relative_to(place.parent)
                    copy.parent.mkdir(parents=True, exist_ok=True)
                    shutil.copyfile(file, copy)
                    if file.suffix == ".py":
                        wanted.update(module.split(".")[0] for module in imported_names(file))


def pack_script(space: Space, folder: ScriptFolder, submitted: str, archive: Path) -> None:
    """Write a zip file, which Ray takes as it is. To a folder it would apply its own exclusions."""
    ours = {SPACE_FILE: dump_yaml(as_sent(space)), SUBMITTED: submitted}
    with zipfile.ZipFile(archive, "w", zipfile.ZIP_DEFLATED, strict_timestamps=False) as packed:
        for name, source in folder.sent.items():
            packed.write(source, SCRIPT_FOLDER / name)
        for file, text in ours.items():
            packed.writestr(f"{SCRIPT_FOLDER}/{file}", text)
