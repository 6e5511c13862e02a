"""Sweeps as detached Ray jobs."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

from ray.exceptions import AuthenticationError
from ray.job_submission import JobDetails, JobSubmissionClient

from trocar.errors import RunError
from trocar.execution.ray.connection import TOKEN_REMEDY, require_listener
from trocar.store.home import Home
from trocar.text.safety import redact
from trocar_trainables import InputError
from trocar_trainables.support.environment import environment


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
