"""`trocar submit`, `follow` and `stop`: a sweep as a detached Ray job."""

import os
import shlex
import tempfile
from pathlib import Path

from trocar.console.terminal import say
from trocar.execution.overrides import SUBMITTED, as_submitted
from trocar.execution.ray.jobs import SCRIPT_FOLDER, SPACE_FILE, connect_jobs, pack, pack_script
from trocar.execution.ray.script_folder import ScriptFolder
from trocar.storage.home import Home, HomePath
from trocar.text import redact, redact_uri
from trocar.tracking.server import Server
from trocar_spaces import Overrides, load_space
from trocar_spaces.syntax import parse_overrides
from trocar_trainables import InputError
from trocar_trainables.runtime.tune import JOB_FOLDER


def submit(
    space: str | Path,
    overrides: Overrides = (),
    *,
    address: str,
    home: HomePath = None,
    accept_changes: bool = False,
) -> str:
    """Start a sweep on a cluster, without waiting for it. Submitting it again resumes it.

    Your own modules are sent along. For a command or a function, its folder is, without what
    `.gitignore` names. The space's data paths must be those on the cluster.

    Args:
        space: The path of a space file, or the name of a shipped space.
        overrides: Changes to the space, as words such as `budget.trials=80`, or as a mapping from
            dotted keys to values.
        address: The cluster's Jobs API, as `http://HOST:8265`.
        home: The home's path on the cluster. Left out, it is `TROCAR_HOME` or `./trocar-home`.
        accept_changes: As for `sweep`.

    Returns:
        The job's id.

    Raises:
        InputError: The space, the address or the token is wrong, the sweep is already running, a
            script's folder cannot be sent, or `MLFLOW_TRACKING_URI` holds a password or token.
        RunError: The Jobs API failed.
    """
    given = parse_overrides(overrides)
    loaded, place = load_space(space, given), Home.at(home)
    Server(place)  # It refuses a kind of URI that the job could not use.
    tracking = os.environ.get("MLFLOW_TRACKING_URI", "")
    if redact_uri(tracking) != tracking:
        raise InputError(
            "MLFLOW_TRACKING_URI holds a password or token, and Ray shows a job's environment to "
            "all its users. Unset it here and set it on the cluster, or take the secret out and "
            "set MLFLOW_TRACKING_USERNAME and _PASSWORD on the cluster."
        )
    folder = ScriptFolder(loaded.script, place) if loaded.script else None
    with connect_jobs(address) as jobs, tempfile.TemporaryDirectory() as bundle:
        if running := jobs.running(loaded.name, place):
            raise InputError(f"the sweep {loaded.name!r} is already running, as {running}.")
        files, submitted = Path(bundle), as_submitted(space, given, loaded)
        python, variables = ["python"], {"MLFLOW_TRACKING_URI": tracking} if tracking else {}
        if folder:
            say(folder.describe())
            pack_script(loaded, folder, submitted, files := files / "job.zip")
            python = ["env", "-C", SCRIPT_FOLDER, "python", "-P"]
            variables[JOB_FOLDER] = SCRIPT_FOLDER
        else:
            pack(loaded, files)
            (files / SUBMITTED).write_text(submitted)
        command = [*python, "-m", "trocar", "sweep", SPACE_FILE, "--home", str(place)]
        command += ["--accept-changes"] * accept_changes
        job = jobs.start(loaded.name, place, command, str(files), variables)
    say(f"Submitted {loaded.name} as {job}, with its home at {place} on the cluster.")
    for verb in ("follow", "stop"):
        say(f"  {shlex.join(['trocar', verb, loaded.name, '--address', redact(address)])}")
    return job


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
