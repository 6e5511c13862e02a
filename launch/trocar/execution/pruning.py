"""Removing, while a sweep runs, the checkpoints that neither it nor its user will need."""

import json
import math
import time
from collections.abc import Collection, Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

from trocar.analysis.retention import SPARE, worth_keeping
from trocar.search.halving import Place
from trocar.search.planner import Planner
from trocar.store.home import SweepFolder
from trocar.store.record import Record
from trocar.store.trial import Trial
from trocar_trainables.runtime.checkpoints import remove
from trocar_trainables.storage.files import write_atomically

_TIME_SHARE = 0.02
"""The most of the driver's time that goes into deciding what to remove."""


def dispensable(
    record: Record, queue: Iterable[Place], busy: Collection[int] = (), spare: int = 0
) -> list[Trial]:
    """The paused trials that are out of reach of promotion, and not worth keeping.

    Args:
        record: The sweep's record.
        queue: The paused trials, in the order in which they would be promoted.
        busy: The numbers of the trials in training.
        spare: How many trials at the front of the queue to keep, beyond those worth keeping.
    """
    queue = list(queue)
    # A trial that trains on may yet diverge, and then those behind it move up.
    unsettled = {place.trial.number for place in queue if place.in_reach} | set(busy)
    unsettled |= {trial.number for trial in record.trials if trial.epochs < trial.target}
    kept = worth_keeping(record)
    others = [place for place in queue if place.trial.number not in kept][spare:]
    if others and not record.header.finished:
        kept |= worth_keeping(record, without=unsettled)
    return [p.trial for p in others if p.trial.number not in kept | unsettled]


def superseded(record: Record, folder: SweepFolder, trial: Trial) -> list[Path]:
    """The checkpoints that an ended trial can lose: all but its best, or all if it diverged."""
    checkpoints = record.checkpoints(folder, trial)
    best = checkpoints.path(trial.best_epoch(record.goal)) if trial.scored else None
    return [path for path in checkpoints.folders() if path != best]


def read_pruned(record: Record, folder: SweepFolder) -> set[int]:
    """The trials that lost their checkpoints under the present budget, and so are not promoted."""
    try:
        saved = json.loads(folder.pruned.read_bytes())
    except (FileNotFoundError, ValueError):
        return set()
    numbers = saved["trials"] if saved["budget"] == _budget(record) else []
    # A record that was cut off gives the lost trials' numbers to new ones.
    trials = (record.trials[number] for number in numbers if number < len(record.trials))
    return {
        trial.number
        for trial in trials
        if trial.epochs and not record.checkpoints(folder, trial).path(trial.epochs).exists()
    }


def write_pruned(record: Record, folder: SweepFolder, numbers: Iterable[int]) -> None:
    saved = {"budget": _budget(record), "trials": sorted(numbers)}
    # Without this file, a pruned trial that is promoted is merely trained again.
    with suppress(OSError):
        write_atomically(folder.pruned, json.dumps(saved).encode())


def _budget(record: Record) -> list[Any]:
    """What decides how many trials are promoted. A wider space may allow more trials."""
    budget, confirm = record.space.budget, record.space.confirm
    changes = len(record.header.space_changes)
    return [budget.trials, budget.hours, confirm and confirm.finalists, changes]


class Pruner:
    """Prunes one run of a sweep. A sweep that began before pruning existed is left alone."""

    def __init__(self, record: Record, folder: SweepFolder, planner: Planner) -> None:
        self._record, self._folder, self._planner = record, folder, planner
        planner.pruned = read_pruned(record, folder)
        self._tidied: set[int] = set()
        self._changes = -1
        self._next = 0.0

    def prune_if_due(self, busy: Collection[int]) -> None:
        if time.monotonic() >= self._next and len(self._record.changed) != self._changes:
            self.prune(busy)

    def prune(self, busy: Collection[int] = ()) -> None:
        """Remove checkpoints now, except those of the trials in training, which `busy` numbers."""
        record, folder, pruned = self._record, self._folder, self._planner.pruned
        if record.header.began_as == 1:
            self._next = math.inf
            return
        started, self._changes = time.thread_time(), len(record.changed)
        queue = self._planner.queue(busy)
        lost = [t for t in dispensable(record, queue, busy, SPARE) if t.number not in pruned]
        ended = [
            trial
            for trial in record.trials
            if not (trial.number in self._tidied or trial.number in busy)
            and record.state(trial) in ("completed", "diverged")
        ]
        self._next = time.monotonic() + (time.thread_time() - started) / _TIME_SHARE
        if lost:
            pruned.update(trial.number for trial in lost)
            write_pruned(record, folder, pruned)
        self._tidied.update(trial.number for trial in ended)
        paths = [path for trial in lost for path in record.checkpoints(folder, trial).folders()]
        paths += [path for trial in ended for path in superseded(record, folder, trial)]
        # A checkpoint that cannot be removed is no reason to stop training.
        with suppress(OSError):
            remove(paths)
