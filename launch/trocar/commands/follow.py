"""`trocar follow`: printing a submitted sweep's log."""

import signal
import time

from ray.job_submission import JobStatus

from trocar.console.terminal import say
from trocar.execution.ray.jobs import _find, _jobs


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
