"""`trocar stop`: stopping a submitted sweep."""

import time

from trocar.console.terminal import say
from trocar.execution.ray.jobs import _find, _jobs


def stop(job: str, *, address: str) -> None:
    """Stop a job. Submitting its sweep again resumes it."""
    with _jobs(address) as client:
        job = _find(client, job)
        client.stop_job(job)
        while not client.get_job_status(job).is_terminal():
            time.sleep(0.5)
    say(f"{job} has ended. Submit the sweep again to carry on.")
