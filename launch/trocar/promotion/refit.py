"""Training a cross-validated winner once more, on all its training and validation videos."""

import logging
import statistics
from dataclasses import replace

from trocar.errors import RunError, disk_full
from trocar.store.home import Home
from trocar.store.ranking import Finalist
from trocar.store.record import Record
from trocar.store.trial import Trial
from trocar_trainables.pipeline import Fold
from trocar_trainables.runtime.checkpoints import Checkpoint, Checkpoints
from trocar_trainables.runtime.leg import Leg, Progress
from trocar_trainables.runtime.recipe import best_device
from trocar_trainables.support.hashing import digest

_log = logging.getLogger(__name__)


def plan_refit(record: Record, finalist: Finalist) -> Trial:
    """An untrained trial, which is not added to the record.

    No video is left to choose an epoch on, so it trains to the median of the folds' best epochs.
    It validates on one fold's videos, only so that its export can be checked against a score.
    """
    folds = record.header.folds
    epochs = statistics.median_high(each.best_epoch(record.goal) for each in finalist.repeats)
    fold = Fold(train=[video for fold in folds for video in fold], val=folds[0])
    return replace(finalist.trial, fold=fold, target=epochs, history=[], clock=[])


def train_refit(record: Record, trial: Trial, home: Home) -> Checkpoint:
    """Train in this process, resuming any earlier attempt, and return the last checkpoint."""
    folder, epochs = home.sweep(record.space.name), trial.target
    identity = digest([record.checkpoints(folder, trial).identity, epochs])
    checkpoints = Checkpoints(folder.trials / f"refit-{identity[:8]}", identity, record.goal)

    def report(progress: Progress) -> None:
        if progress.epochs:
            _log.info(f"Refit: epoch {max(progress.epochs)} of {epochs}.")
        if failure := progress.failure:
            if failure.kind == "disk_full":
                raise disk_full(home.root)
            raise RunError(f"the refit failed: {failure.traceback or failure.cause}")

    device = "cpu" if record.space.resources.gpus == 0 else best_device()
    Leg(record.recipe(trial, home.cache), checkpoints, epochs).run(device, report)
    last = checkpoints.at(epochs)
    assert last
    return last
