"""Running sweeps as detached jobs, through Ray's Jobs API."""

import shlex
import shutil
import signal
import time
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from ray.exceptions import AuthenticationError
from ray.job_submission import JobDetails, JobStatus, JobSubmissionClient

from trocar.errors import RunError
from trocar.execution.input_files import named_modules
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
from trocar_trainables.user_code.imports import add_code
from trocar_trainables.user_code.sources import imported_names, own_locations

SPACE_FILE = "trocar-space.yaml"
SCRIPT_FOLDER = "trocar-folder"
"""A script's place in a job's copy. Ray imports from the top, where its modules could hide ours."""

# Only these kinds of file are sent, so that data, weights and credentials beside the code are not.
_SENT = (".py", ".yaml", ".yml")


class Jobs:
    """The sweeps that were submitted to one cluster. `connect_jobs` makes it."""

    def __init__(self, client: JobSubmissionClient) -> None:
        self._client = client

    def running(self, sweep: str, home: Home) -> str | None:
        """The id of the job that is running this sweep in this home, if there is one."""
        last = self._latest(sweep, home)
        return last.submission_id if last and not last.status.is_terminal() else None

    def find(self, job: str) -> str:
        """The id for what a user typed: a sweep's name, or a job's id."""
        if last := self._latest(job):
            return str(last.submission_id)
        if job not in {known.submission_id for known in self._client.list_jobs()}:
            raise InputError(f"the cluster has no job or submitted sweep {job!r}.")
        return job

    def start(
        self, sweep: str, home: Home, command: list[str], files: str, variables: dict[str, str]
    ) -> str:
        """Run a command on the head, in a copy of a folder or a zip file. Returns the job's id."""
        # Ray would kill a stopped job after 3 s, before the driver has closed its MLflow runs.
        variables = {"PYTHONUNBUFFERED": "1", "RAY_JOB_STOP_WAIT_TIME_S": "120"} | variables
        job: str = self._client.submit_job(
            # With `exec`, the signal that stops a job reaches the driver itself.
            entrypoint=f"exec {shlex.join(command)}",
            runtime_env={"working_dir": files, "env_vars": variables},
            metadata={"trocar.sweep": sweep, "trocar.home": str(home)},
        )
        return job

    def follow(self, job: str, show: Callable[[str], None]) -> int:
        """Pass a job's log to `show` until the job ends. Returns its exit code."""
        shown = 0
        while True:
            details = self._client.get_job_info(job)
            log = self._client.get_job_logs(job)
            if whole_lines := log[shown : log.rfind("\n") + 1]:
                show(whole_lines[:-1])
                shown += len(whole_lines)
            if details.status.is_terminal():
                break
            time.sleep(2)
        if details.status == JobStatus.SUCCEEDED:
            return 0
        if details.status == JobStatus.STOPPED:
            return 128 + signal.SIGTERM
        if details.driver_exit_code is None:
            show(str(details.message))
        code = details.driver_exit_code or 1
        return 128 - code if code < 0 else code

    def stop(self, job: str) -> None:
        """Stop a job, and wait until it has ended."""
        self._client.stop_job(job)
        while not self._client.get_job_status(job).is_terminal():
            time.sleep(0.5)

    def _latest(self, sweep: str, home: Home | None = None) -> JobDetails | None:
        jobs = [
            job
            for job in self._client.list_jobs()
            if (facts := job.metadata or {}).get("trocar.sweep") == sweep
            and (home is None or facts.get("trocar.home") == str(home))
        ]
        if len(live := [job for job in jobs if not job.status.is_terminal()]) > 1:
            ids = ", ".join(str(job.submission_id) for job in live)
            raise InputError(
                f"several sweeps named {sweep!r} are running. Give one job's id: {ids}."
            )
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
            client = JobSubmissionClient(address)
            yield Jobs(client)
        except AuthenticationError:
            raise InputError(f"{shown} refused the token. {TOKEN_REMEDY}") from None
        except BrokenPipeError:
            # Whatever was reading the log has gone, which is no fault of the cluster.
            raise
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
