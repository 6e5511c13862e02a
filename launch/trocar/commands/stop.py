"""`trocar stop`: stopping a submitted sweep."""

from trocar.console.terminal import say
from trocar.execution.ray.jobs import connect_jobs


def stop(job: str, *, address: str) -> None:
    """Stop a job, and wait until it has ended. Submitting its sweep again resumes it.

    Args:
        job: A job's id, or a sweep's name, which stands for that sweep's latest job.
        address: The cluster's Jobs API, as `http://HOST:8265`.

    Raises:
        InputError: The address or the token is wrong, or the cluster has no such job.
        RunError: The Jobs API failed.
    """
    with connect_jobs(address) as jobs:
        job = jobs.find(job)
        jobs.stop(job)
    say(f"{job} has ended. Submit the sweep again to carry on.")
