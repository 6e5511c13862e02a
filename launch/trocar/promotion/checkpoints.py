"""Fetching the checkpoint of a trial's best epoch, or saying why there is none."""

import shlex
import shutil
from contextlib import suppress
from pathlib import Path

from trocar.analysis.retention import worth_keeping
from trocar.storage.sweep import SweepStore
from trocar.store.record import Record
from trocar.store.trial import Trial
from trocar.tracking.elsewhere import CopiedSweep
from trocar.tracking.entries import trial_config
from trocar.tracking.mirror.sync_state import SyncState
from trocar.tracking.models.registry import Registry
from trocar_spaces.syntax import dump_yaml
from trocar_trainables import InputError
from trocar_trainables.runtime.checkpoints import Checkpoint


def run_id(store: SweepStore, trial: Trial, registry: Registry) -> str | None:
    """The id of a trial's run. None if the sweep was mirrored to another MLflow than this."""
    sync_state = SyncState.read(store)
    return sync_state.run_id(trial) if sync_state.server == registry.server.name else None


def fetch_best(
    record: Record, store: SweepStore, trial: Trial, registry: Registry, scratch: Path
) -> Checkpoint:
    """Copy a trial's best checkpoint into `scratch`, from the sweep's folder or else from MLflow.

    It is copied because a running sweep removes a checkpoint once it has a better one.

    Raises:
        InputError: Neither has it whole. The message gives the cause and the remedy.
    """
    epoch = trial.best_epoch(record.goal)
    checkpoints = record.checkpoints(store, trial)
    found = None
    if original := checkpoints.at(epoch):
        copy = shutil.copytree(original.directory, scratch / f"checkpoint-{trial.number}")
        found = Checkpoint.read(copy)
    elif (run := run_id(store, trial, registry)) and (
        download := registry.download_checkpoint(run, scratch / f"checkpoint-{trial.number}")
    ):
        found = Checkpoint.read(download)
    if not (found and found.identity == checkpoints.identity and len(found.history) == epoch):
        raise InputError(_why_missing(record, store, trial, registry))
    return found


def _why_missing(record: Record, store: SweepStore, trial: Trial, registry: Registry) -> str:
    epoch = trial.best_epoch(record.goal)
    if isinstance(store, CopiedSweep):
        return (
            f"MLflow lacks the checkpoint of trial {trial.number} at epoch {epoch}. It has those "
            "of completed and leading trials, once they pause. Promote where the home is mounted."
        )
    checkpoints, subject = record.checkpoints(store, trial), f"trial {trial.number}"
    stored = checkpoints.stored()
    is_there = checkpoints.named.get(epoch) in stored
    if not is_there and any(len(checkpoints.history_of(each)) > trial.epochs for each in stored):
        remedy = (
            "Promote again."
            if record.running
            else "Run the sweep again, which records those epochs, and then promote."
        )
        return (
            f"{subject} has trained past the epochs in the record, and a better checkpoint has "
            f"replaced that of epoch {epoch}. Nothing is lost. {remedy}"
        )
    mirror = SyncState.read(store).server
    if is_there:
        where = checkpoints.objects.address(checkpoints.named[epoch])
        cause = f"the checkpoint {where} is damaged, and MLflow has no copy."
    elif trial.number not in worth_keeping(record):
        cause = f"{subject} ranked low, so its checkpoints were removed to save disk space."
    elif mirror not in ("", registry.server.name):
        cause = (
            f"the checkpoint of {subject} is not in the sweep's folder. The sweep was mirrored to "
            f"{mirror}, which may have it: point MLFLOW_TRACKING_URI there."
        )
    else:
        cause = f"the checkpoint of {subject} is neither in the sweep's folder nor in MLflow."
    return f"{cause} {_how_to_retrain(record, store, trial)}"


def _how_to_retrain(record: Record, store: SweepStore, trial: Trial) -> str:
    """Write a space that trains this trial alone, and return a sentence on how to run it."""
    name = f"{record.space.name[:45]}-trial-{trial.number}"
    text = dump_yaml({"name": name} | trial_config(record, trial))
    home, notes, file = store.home, store.notes, f"{name}.yaml"
    with suppress(OSError):
        notes.write(file, text.encode())
        command = shlex.join(["trocar", "sweep", str(notes.fetch(file)), "--home", str(home)])
        return f"To train it again, to full length, run `{command}` and promote the sweep {name}."
    return "Pick another trial with --trial."
