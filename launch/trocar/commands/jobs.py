"""`trocar submit`, `follow` and `stop`: a sweep as a detached job of Ray's or Slurm's."""

import json
import os
import re
import shutil
import tempfile
import time
import unicodedata
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from trocar.console.terminal import say, warn
from trocar.environment import USER, user
from trocar.errors import RunError
from trocar.execution.asking import ask, halt
from trocar.execution.jobs.job import Job, Note, follow_log
from trocar.execution.jobs.slurm import Batch, SlurmJob, secrets_file
from trocar.execution.overrides import SUBMITTED, as_submitted, load_as_before
from trocar.execution.ray.script_folder import ScriptFolder
from trocar.storage.home import Home, HomePath
from trocar.storage.sweep import SweepStore
from trocar.store.requests import Request
from trocar.text import redact_uri
from trocar.tracking.mirror.sync_state import SyncState
from trocar.tracking.mirror.thread import sync
from trocar.tracking.server import Server
from trocar_spaces import Overrides, Space, load_space
from trocar_spaces.loading import read_space
from trocar_spaces.syntax import parse_overrides
from trocar_trainables import InputError
from trocar_trainables.storage.lease import EXPIRY, RENEWAL

_NAME = re.compile(r"\w[\w. -]*")
"""What a sweep may be called. Other text is not looked up in the home."""
_EXTEND = "`trocar extend` changes its budget or its space."


def submit(
    space: str | Path,
    overrides: Overrides = (),
    *,
    address: str | None = None,
    slurm: bool = False,
    sbatch: Sequence[str] = (),
    image: str | Path | None = None,
    dry_run: bool = False,
    report: bool = False,
    promote: str | None = None,
    home: HomePath = None,
    accept_changes: bool = False,
) -> str:
    """Start a sweep on a cluster, without waiting for it. Submitting it again resumes it.

    A Ray job is sent your own modules. For a command or a function, it is sent its folder, without
    what `.gitignore` names. A Slurm job reads your files where they are, once it starts. The
    space's data paths must be those on the cluster.

    Args:
        space: The path of a space file, or the name of a shipped space.
        overrides: Changes to the space, as words such as `budget.trials=80`, or as a mapping from
            dotted keys to values.
        address: Ray's Jobs API, as `http://HOST:8265`. Left out, it is `RAY_ADDRESS`.
        slurm: Submit to Slurm instead, asking for what the space's `resources` need.
        sbatch: Options of `sbatch`, such as `--partition=gpu`. They replace trocar's own.
        image: An Apptainer image with trocar in it, which the Slurm job runs in.
        dry_run: Return the Slurm job's script, and submit nothing.
        report: End with the sweep's report.
        promote: End by promoting the winner under this name.
        home: The home as the cluster sees it. Left out, it is `TROCAR_HOME` or `./trocar-home`.
        accept_changes: As for `sweep`.

    Returns:
        The job's id.

    Raises:
        InputError: The space, the address, the token or an option is wrong, the sweep is already
            running, a script's folder cannot be sent, or Ray would show a secret that
            `MLFLOW_TRACKING_URI` holds.
        RunError: The cluster does not answer.
    """
    if address if slurm else sbatch or image or dry_run:
        raise InputError("--sbatch, --image and --dry-run go with --slurm, and --address without.")
    given, place = parse_overrides(overrides), Home.at(home)
    loaded = load_as_before(space, given, place, warn)[0] if slurm else load_space(space, given)
    Server(place)  # It refuses a kind of URI that the job could not use.
    _require_model_name(promote)
    if promote and not (loaded.script or loaded.capabilities.exporting):
        raise InputError(
            f"--promote needs a pipeline that exports, and {loaded.pipeline} does not."
        )
    flags = ["--home", str(place), *["--accept-changes"] * accept_changes, *["--report"] * report]
    flags += [f"--promote={promote}"] if promote else []
    if not slurm:
        return _submit_to_ray(loaded, as_submitted(space, given, loaded), place, flags, address)

    if isinstance(overrides, Mapping):
        overrides = [f"{k}={v if k == 'name' else json.dumps(v)}" for k, v in given.items()]
    words = [str(space), *_listed(overrides), *flags]
    batch = Batch(loaded, place, words, _listed(sbatch), Path(image) if image else None)
    if dry_run:
        return batch.script()
    note = Note.read(store := place.sweep(loaded.name))
    if note and note.is_slurms and SlurmJob(*note).exit_code() is None:
        raise InputError(
            f"the sweep {loaded.name!r} is already submitted, as job {note.id}. {_EXTEND}"
        )
    place.create()
    job = batch.submit()
    Note(job.id, job.log_file).write(store)
    _say_submitted(store, job.id)
    return job.id


def _submit_to_ray(
    space: Space, submitted: str, home: Home, flags: list[str], address: str | None
) -> str:
    # Ray takes over a second to import.
    from trocar.execution.ray import jobs as ray_jobs
    from trocar_trainables.runtime.tune import JOB_FOLDER

    if not (address := address or os.environ.get("RAY_ADDRESS")):
        raise InputError("say where to submit, with --address http://HOST:8265 or --slurm.")
    tracking = os.environ.get("MLFLOW_TRACKING_URI", "")
    if redact_uri(tracking) != tracking:
        raise InputError(
            "MLFLOW_TRACKING_URI holds a password or token, and Ray shows a job's environment to "
            "all its users. Unset it here and set it on the cluster, or take the secret out and "
            "set MLFLOW_TRACKING_USERNAME and _PASSWORD on the cluster."
        )
    folder = ScriptFolder(space.script, home) if space.script else None
    note, store = Note(ray_jobs.new_id(), redact_uri(address)), home.sweep(space.name)
    with ray_jobs.connect_jobs(address) as jobs, tempfile.TemporaryDirectory() as bundle:
        if running := jobs.running(space.name, home):
            raise InputError(
                f"the sweep {space.name!r} is already running, as {running}. {_EXTEND}"
            )
        files = Path(bundle)
        python, variables = ["python"], {"MLFLOW_TRACKING_URI": tracking} if tracking else {}
        variables[USER] = user()
        if folder:
            say(folder.describe())
            ray_jobs.pack_script(space, folder, submitted, files := files / "job.zip")
            python = ["env", "-C", ray_jobs.SCRIPT_FOLDER, "python", "-P"]
            variables[JOB_FOLDER] = ray_jobs.SCRIPT_FOLDER
        else:
            ray_jobs.pack(space, files)
            (files / SUBMITTED).write_text(submitted)
        words = [*python, "-m", "trocar", "submit", "--here", ray_jobs.SPACE_FILE, *flags]
        words += ["--note", *note]
        jobs.start(note.id, space.name, home, words, str(files), variables)
    # The job writes the note too, but later. This machine may not see the home at all.
    with suppress(InputError, RunError, OSError):
        if (home.is_remote or home.exists()) and not store.is_running():
            note.write(store)
    _say_submitted(store, note.id, "--address", note.place)
    return note.id


def _say_submitted(store: SweepStore, job: str, *options: str) -> None:
    say(f"Submitted {store.name} as {job}, with its home at {store.home} on the cluster.")
    for verb in ("follow", "stop"):
        say(f"  {store.home.command(verb, store.name, *options)}")


def _listed(words: Iterable[str]) -> list[str]:
    return [words] if isinstance(words, str) else list(words)


def _require_model_name(name: str | None) -> None:
    if name is not None:
        from trocar.tracking.models.registry import require_legal_name  # MLflow is slow to import.

        require_legal_name(name)


def sweep_of_job(
    space: str,
    overrides: Overrides,
    home: HomePath,
    note: Sequence[str] | None,
    promote: str | None,
) -> str:
    """The name of the sweep that a job runs. It gets the note, unless it is running already."""
    _require_model_name(promote)
    name = str(parse_overrides(overrides).get("name", read_space(space)[0]["name"]))
    store = Home.at(home).sweep(unicodedata.normalize("NFC", name))
    if note and _NAME.fullmatch(store.name) and not store.is_running():
        Note(*note).write(store)
    return store.name


def close_runs(sweep: str, home: HomePath) -> None:
    """End the MLflow runs that a killed driver has left RUNNING."""
    store, deadline = Home.at(home).sweep(sweep), time.monotonic() + EXPIRY + RENEWAL
    if store.exists() and SyncState.read(store).is_behind(store):
        # In a bucket, a killed driver seems to be running until its lease has expired.
        while store.home.is_remote and store.is_running() and time.monotonic() < deadline:
            time.sleep(0.5)
        sync(store.home, store.name)


def follow(job: str, *, address: str | None = None, home: HomePath = None) -> int:
    """Print a job's log until the job ends. Interrupting this leaves the job running.

    Args:
        job: A job's id, or a sweep's name, which stands for that sweep's latest job.
        address: Ray's Jobs API, as `http://HOST:8265`. Left out, the home knows the job, or it is
            `RAY_ADDRESS`.
        home: The sweep's home. Left out, it is `TROCAR_HOME`. Without that, it may be any.

    Returns:
        The job's exit code, which is 143 if it was stopped.

    Raises:
        InputError: The address or the token is wrong, or there is no such job.
        RunError: The cluster has not answered for two minutes.
    """
    with _found(job, address, home, anyones=True) as found:
        code = follow_log(found, say)
    _close_runs_of_job(job, address, home)
    return code


def stop(
    job: str, *, trial: int | None = None, address: str | None = None, home: HomePath = None
) -> None:
    """Stop a sweep or its job, and wait until it has ended. Running it again resumes it.

    Args:
        job: A sweep's name, or a job's id.
        trial: Stop only this trial of the sweep, for good.
        address: As for `follow`.
        home: The sweep's home. Left out, it is `TROCAR_HOME`. Without that, it is `./trocar-home`,
            or the home that you submitted the sweep with from this working folder.

    Raises:
        InputError: The address or the token is wrong, there is no such job, or it has another home.
        RunError: The cluster does not answer.
    """
    if trial is not None:
        say(ask(Home.at(home).existing_sweep(job), Request("stop", trial=trial)))
        return
    store = Home.at(home).sweep(unicodedata.normalize("NFC", job))
    is_known = not address and _NAME.fullmatch(store.name) and store.exists()
    may_be_job = _note_of(job, address, home) or os.environ.get("RAY_ADDRESS", "").startswith(
        "http"
    )
    if is_known and (not may_be_job or (store.is_running() and not _has_live_job(store))):
        say(halt(store))
    else:
        _stop_job(job, address, home)


def _has_live_job(store: SweepStore) -> bool:
    """Whether the sweep runs as a job whose cluster this machine can ask."""
    with suppress(InputError, RunError), _found(store.name, None, str(store.home), False) as found:
        return found.exit_code() is None
    return False


def _stop_job(job: str, address: str | None, home: HomePath) -> None:
    with _found(job, address, home, anyones=False) as found:
        if was_live := found.exit_code() is None:
            found.cancel()
        while found.exit_code() is None:
            time.sleep(0.5)
    _close_runs_of_job(job, address, home)
    if isinstance(found, SlurmJob):
        secrets_file(Home.at(home), job).unlink(missing_ok=True)
    ended = "has ended" if was_live else "had already ended"
    say(f"Job {found.id} {ended}. Submit the sweep again to carry on.")


def _note_of(job: str, address: str | None, home: HomePath) -> Note | None:
    name = unicodedata.normalize("NFC", job)
    return Note.read(Home.at(home).sweep(name)) if _NAME.fullmatch(name) and not address else None


def _close_runs_of_job(job: str, address: str | None, home: HomePath) -> None:
    if _note_of(job, address, home):
        close_runs(unicodedata.normalize("NFC", job), home)


@contextmanager
def _found(job: str, address: str | None, home: HomePath, anyones: bool) -> Iterator[Job]:
    """The job that a user means."""
    job, place = unicodedata.normalize("NFC", job), Home.at(home)
    note = _note_of(job, address, home)
    is_slurms_id = job.isdigit() and not (note or address) and shutil.which("scontrol")
    usual = os.environ.get("RAY_ADDRESS", "")
    # On a node of the cluster, the variable holds the head's own port instead.
    address = address or (usual if usual.startswith("http") else None)
    if note and note.is_slurms:
        yield SlurmJob(*note)
    elif is_slurms_id:
        yield SlurmJob.numbered(job)
    elif address := address or (note.place if note else None):
        from trocar.execution.ray.jobs import connect_jobs

        is_given = bool(home or os.environ.get("TROCAR_HOME"))
        with connect_jobs(address) as jobs:
            yield jobs.find(job, place, ours=not is_given, anyones=anyones and not is_given)
    else:
        raise InputError(
            f"the home {place} knows no job of {job!r}. Give the sweep's --home, or the cluster's "
            "--address as http://HOST:8265."
        )
