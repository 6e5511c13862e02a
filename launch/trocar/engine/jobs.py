"""Sweeps as detached Ray jobs."""

import logging
import os
import shlex
import signal
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ray.exceptions import AuthenticationError
from ray.job_submission import JobDetails, JobStatus, JobSubmissionClient

from trocar.engine.connection import TOKEN_REMEDY, require_listener
from trocar.engine.parcel import SPACE_FILE, pack
from trocar.environment import environment
from trocar.errors import RunError
from trocar.home import Home, HomePath
from trocar.terminal import say
from trocar.tracking.server import redact
from trocar_spaces import load_space
from trocar_spaces.overrides import Overrides
from trocar_trainables import InputError


def submit(
    space: str | Path,
    overrides: Overrides = (),
    *,
    address: str,
    home: HomePath = None,
    accept_changes: bool = False,
) -> str:
    """Start a sweep on a cluster, and return the job's id. Submitting it again resumes it.

    The home and the data are paths on the cluster. Your own modules are sent along.
    `accept_changes` is as for `sweep`.
    """
    loaded, place = load_space(space, overrides), Home.at(home)
    tracking = os.environ.get("MLFLOW_TRACKING_URI", "")
    if redact(tracking) != tracking:
        raise InputError(
            "MLFLOW_TRACKING_URI holds a password, and Ray shows a job's environment to all its "
            "users. Take it out, and set MLFLOW_TRACKING_USERNAME and _PASSWORD on the cluster."
        )
    with _jobs(address) as client, tempfile.TemporaryDirectory() as parcel:
        if (last := _last_job(client, loaded.name, place)) and not last.status.is_terminal():
            raise InputError(
                f"the sweep {loaded.name!r} is already running, as {last.submission_id}."
            )
        pack(loaded, Path(parcel))
        command = ["python", "-m", "trocar", "sweep", SPACE_FILE, "--home", str(place.root)]
        command += ["--accept-changes"] * accept_changes
        # Ray would kill a stopped job after 3 s, before the driver has closed its MLflow runs.
        variables = {"PYTHONUNBUFFERED": "1", "RAY_JOB_STOP_WAIT_TIME_S": "120"}
        if tracking:
            variables["MLFLOW_TRACKING_URI"] = tracking
        job: str = client.submit_job(
            # With `exec`, the signal that stops a job reaches the driver itself.
            entrypoint=f"exec {shlex.join(command)}",
            runtime_env={"working_dir": parcel, "env_vars": variables},
            metadata={"trocar.sweep": loaded.name, "trocar.home": str(place.root)},
        )
    say(f"Submitted {loaded.name} as {job}, with its home at {place.root} on the cluster.")
    for verb in ("follow", "stop"):
        say(f"  {shlex.join(['trocar', verb, loaded.name, '--address', redact(address)])}")
    return job


def follow(job: str, *, address: str) -> int:
    """Print a job's log until it ends, and return its exit code. Interrupting leaves it running."""
    with _jobs(address) as client:
        job, shown = _find(client, job), 0
        while True:
            details = client.get_job_info(job)
            log = client.get_job_logs(job)
            if whole_lines := log[shown : log.rfind("\n") + 1]:
                say(whole_lines[:-1])
                shown += len(whole_lines)
            if details.status.is_terminal():
                break
            time.sleep(2)
    if details.status == JobStatus.SUCCEEDED:
        return 0
    if details.status == JobStatus.STOPPED:
        return 128 + signal.SIGTERM
    if details.driver_exit_code is None:
        say(str(details.message))
    code = details.driver_exit_code or 1
    return 128 - code if code < 0 else code


def stop(job: str, *, address: str) -> None:
    """Stop a job. Submitting its sweep again resumes it."""
    with _jobs(address) as client:
        job = _find(client, job)
        client.stop_job(job)
        while not client.get_job_status(job).is_terminal():
            time.sleep(0.5)
    say(f"{job} has ended. Submit the sweep again to carry on.")


@contextmanager
def _jobs(address: str) -> Iterator[JobSubmissionClient]:
    shown = redact(address)
    wrong = InputError(f"{shown} is not Ray's Jobs API. Give --address as http://HOST:8265.")
    if not address.startswith(("http://", "https://")):
        raise wrong
    require_listener(shown, 443 if address.startswith("https") else 80)
    client = None
    # Ray prefers these variables to the address that it is given.
    with environment({"RAY_ADDRESS": address, "RAY_API_SERVER_ADDRESS": address}):
        for logger in ("dashboard.modules.dashboard_sdk", "_private.runtime_env.packaging"):
            logging.getLogger(f"ray.{logger}").setLevel(logging.ERROR)
        try:
            client = JobSubmissionClient(address)
            yield client
        except AuthenticationError:
            raise InputError(f"{shown} refused the token. {TOKEN_REMEDY}") from None
        except BrokenPipeError:
            # Whatever was reading the log has gone, which is no fault of the cluster.
            raise
        except (OSError, RuntimeError) as error:
            if client is None:
                raise wrong from None
            raise RunError(redact(f"the Jobs API at {shown} failed: {error}")) from None


def _last_job(
    client: JobSubmissionClient, sweep: str, home: Home | None = None
) -> JobDetails | None:
    jobs = [
        job
        for job in client.list_jobs()
        if (facts := job.metadata or {}).get("trocar.sweep") == sweep
        and (home is None or facts.get("trocar.home") == str(home.root))
    ]
    if len(live := [job for job in jobs if not job.status.is_terminal()]) > 1:
        ids = ", ".join(str(job.submission_id) for job in live)
        raise InputError(f"several sweeps named {sweep!r} are running. Give one job's id: {ids}.")
    return max(live or jobs, key=lambda job: job.start_time or 0, default=None)


def _find(client: JobSubmissionClient, job: str) -> str:
    if last := _last_job(client, job):
        return str(last.submission_id)
    if job not in {known.submission_id for known in client.list_jobs()}:
        raise InputError(f"the cluster has no job or submitted sweep {job!r}.")
    return job
