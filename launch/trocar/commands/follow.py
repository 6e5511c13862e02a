"""`trocar follow`: printing a submitted sweep's log."""

from trocar.console.terminal import say
from trocar.execution.ray.jobs import connect_jobs


def follow(job: str, *, address: str) -> int:
    """Print a job's log until the job ends. Interrupting this leaves the job running.

    Args:
        job: A job's id, or a sweep's name, which stands for that sweep's latest job.
        address: The cluster's Jobs API, as `http://HOST:8265`.

    Returns:
        The sweep's exit code, which is 143 if it was stopped.

    Raises:
        InputError: The address or the token is wrong, or the cluster has no such job.
        RunError: The Jobs API failed.
    """
    with connect_jobs(address) as jobs:
        return jobs.follow(jobs.find(job), say)
