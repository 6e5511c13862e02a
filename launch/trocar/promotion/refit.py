"""Training a cross-validated winner once more, on all its training and validation videos."""

import logging
import statistics
from dataclasses import replace

from trocar.analysis.ranking import Finalist
from trocar.errors import DiskFullError, RunError
from trocar.execution.executor import DirectExecutor, run_alone
from trocar.storage.sweep import SweepStore
from trocar.store.record import Record
from trocar.store.trial import Trial
from trocar.tracking.models.parents import fetch_parents
from trocar_trainables import InputError
from trocar_trainables.hashing import digest
from trocar_trainables.paths import substitute
from trocar_trainables.pipeline import Fold
from trocar_trainables.runtime.checkpoints import Checkpoint, Checkpoints
from trocar_trainables.runtime.leg import Leg
from trocar_trainables.runtime.recipe import best_device

_log = logging.getLogger(__name__)


def plan_refit(record: Record, finalist: Finalist) -> Trial:
    """An untrained trial, which is not added to the record.

    No video is left to choose an epoch on, so it trains to the median of the folds' best epochs.
    It validates on one fold's videos, only so that its export can be checked against a score.
    """
    splitting = record.header.splitting
    epochs = statistics.median_high(each.best_epoch(record.goal) for each in finalist.repeats)
    fold = Fold(train=splitting.videos, val=splitting.folds[0])
    present = [len(record.header.environments) - 1]
    return replace(
        finalist.trial, fold=fold, target=epochs, history=[], clock=[], environments=present
    )


def train_refit(record: Record, trial: Trial, store: SweepStore) -> Checkpoint:
    """Train in this process, resuming any earlier attempt, and return the last checkpoint."""
    home, epochs = store.home, trial.target
    identity = digest([record.checkpoints(store, trial).identity, epochs])
    checkpoints = Checkpoints(store.trial(f"refit-{identity[:8]}"), identity, record.goal)
    if done := checkpoints.salvaged().at(epochs):
        return done
    recipe, last_run = record.recipe(trial, home.cache), record.header.environments[-1]
    # The home may have moved, or its cache been deleted, since the sweep fetched these.
    parents = fetch_parents(record.space, home, last_run.models)[1]
    moved = {last_run.moved[uri]: folder for uri, folder in parents.items()}
    leg = Leg(replace(recipe, params=substitute(recipe.params, moved)), checkpoints, epochs)
    executor = DirectExecutor(best_device(record.space.resources.gpus))
    try:
        history, checkpoints = run_alone(
            leg, executor, home, lambda new: _log.info(f"Refit: epoch {max(new)} of {epochs}.")
        )
    except DiskFullError:
        raise
    except (InputError, RunError) as error:
        raise RunError(f"the refit failed: {error}") from None
    return Checkpoint(checkpoints.objects.fetch(f"{checkpoints.named[epochs]}/"), history, identity)
