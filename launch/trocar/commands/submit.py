"""`trocar submit`: starting a sweep as a detached Ray job."""

import os
import shlex
import tempfile
from pathlib import Path

from trocar.console.terminal import say
from trocar.execution.job_bundle import SPACE_FILE, pack
from trocar.execution.ray.jobs import _jobs, _last_job
from trocar.store.home import Home, HomePath
from trocar.text.safety import redact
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
    with _jobs(address) as client, tempfile.TemporaryDirectory() as bundle:
        if (last := _last_job(client, loaded.name, place)) and not last.status.is_terminal():
            raise InputError(
                f"the sweep {loaded.name!r} is already running, as {last.submission_id}."
            )
        pack(loaded, Path(bundle))
        command = ["python", "-m", "trocar", "sweep", SPACE_FILE, "--home", str(place.root)]
        command += ["--accept-changes"] * accept_changes
        # Ray would kill a stopped job after 3 s, before the driver has closed its MLflow runs.
        variables = {"PYTHONUNBUFFERED": "1", "RAY_JOB_STOP_WAIT_TIME_S": "120"}
        if tracking:
            variables["MLFLOW_TRACKING_URI"] = tracking
        job: str = client.submit_job(
            # With `exec`, the signal that stops a job reaches the driver itself.
            entrypoint=f"exec {shlex.join(command)}",
            runtime_env={"working_dir": bundle, "env_vars": variables},
            metadata={"trocar.sweep": loaded.name, "trocar.home": str(place.root)},
        )
    say(f"Submitted {loaded.name} as {job}, with its home at {place.root} on the cluster.")
    for verb in ("follow", "stop"):
        say(f"  {shlex.join(['trocar', verb, loaded.name, '--address', redact(address)])}")
    return job
