"""Giving up the trials that rank too low to go on, and removing the checkpoints that can go."""

import time
from collections.abc import Collection, Iterable

from trocar.analysis.retention import SPARE, checkpoints_to_keep, worth_keeping
from trocar.execution.keeper import Keeper
from trocar.search.halving import Place
from trocar.search.planner import Planner
from trocar.store.record import Record
from trocar.store.trial import Trial

_TIME_SHARE = 0.02
"""The most of the driver's time that goes into deciding what to remove."""


def to_give_up(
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
    unsettled = {t.number for t, in_reach in queue if in_reach and not record.is_given_up(t)}
    unsettled |= set(busy)
    unsettled |= {trial.number for trial in record.trials if trial.epochs < trial.target}
    kept = worth_keeping(record)
    others = [place for place in queue if place.trial.number not in kept][spare:]
    if others and not record.header.finished:
        kept |= worth_keeping(record, without=unsettled)
    kept |= unsettled
    low = (place.trial for place in others if place.trial.number not in kept)
    return [trial for trial in low if not record.is_given_up(trial)]


class Pruner:
    """Prunes one run of a sweep."""

    def __init__(self, record: Record, keeper: Keeper, planner: Planner) -> None:
        self._record, self._keeper, self._planner = record, keeper, planner
        self._changes = -1
        self._next = 0.0

    def prune_if_due(self, busy: Collection[int]) -> None:
        if time.monotonic() >= self._next and len(self._record.changed) != self._changes:
            self.prune(busy)

    def prune(self, busy: Collection[int] = ()) -> None:
        """Drop checkpoints now, except those of the trials in training, which `busy` numbers."""
        record, started = self._record, time.thread_time()
        record.give_up(to_give_up(record, self._planner.queue(busy), busy, SPARE))
        kept, self._changes = checkpoints_to_keep(record), len(record.changed)
        self._next = time.monotonic() + (time.thread_time() - started) / _TIME_SHARE
        for trial in (record.trials[number] for number in kept if number not in busy):
            named = trial.checkpoints.items()
            self._keeper.name(trial, {e: name for e, name in named if e in kept[trial.number]})
