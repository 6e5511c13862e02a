"""Trials' scores as arrays: putting them in order, and what a sampler learns from them."""

import random
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import accumulate

import numpy as np
from numpy.typing import NDArray

from trocar.store.record import Record
from trocar.store.trial import Trial
from trocar_spaces.tree import Choices

Floats = NDArray[np.float64]
Indices = NDArray[np.intp]
Mask = NDArray[np.bool_]


def quantiles(values: Floats) -> Floats:
    """Ranks between 0 and 1. Equal values share theirs."""
    ordered = np.sort(values)
    below, up_to = ordered.searchsorted(values, "left"), ordered.searchsorted(values, "right")
    return (below + up_to) / (2 * len(values))


def best_first(merits: Floats) -> Indices:
    """The order of [trials, merit]. Of equals the older comes first, so a tie displaces nobody.

    With several objectives, the fewer trials beat one on all of them, the earlier it comes.
    """
    keys = list(-merits.T)
    if len(keys) > 2 and len(merits):
        beaten = _beaten_by(merits)
        front = np.flatnonzero(beaten == 0)
        spread = np.zeros(len(merits))
        spread[front] = _spread(merits[front, 1:])
        keys[1:1] = [beaten, spread]
    return np.lexsort(keys[::-1])


def _beaten_by(merits: Floats) -> Indices:
    """For each trial, how many others are as good in every column and better in one."""
    as_good = np.ones((len(merits), len(merits)), dtype=bool)
    for column in merits.T.copy():
        as_good &= column[:, None] >= column
    counts: Indices = np.count_nonzero(as_good & ~as_good.T, axis=0)
    return counts


def _spread(front: Floats) -> Floats:
    """Each point's place in an order that covers a Pareto front evenly.

    The best on the main objective is first. Each next is the farthest from all before it.
    """
    points = np.column_stack([quantiles(gain) for gain in front.T])
    turns, gaps = np.zeros(len(front)), np.full(len(front), np.inf)
    taken = points[:, 0].argmax()
    for turn in range(len(front)):
        turns[taken] = turn
        gaps = np.minimum(gaps, ((points - points[taken]) ** 2).sum(axis=1))
        gaps[taken] = -1
        taken = gaps.argmax()
    return turns


@dataclass(frozen=True)
class Observations:
    """The trials so far, be they finished, paused or running, and their results.

    A trial has one result for each rung that it has reached, and one for its latest epoch if that
    lies between rungs. A result is the trial's best epoch up to then. The oldest come first.
    """

    choices: Sequence[Choices]
    """The configuration of each trial."""
    pending: Mask
    """For each trial, whether its first result is still to come."""
    rows: Indices
    """For each result, the index of its trial in `choices`."""
    epochs: Indices
    """For each result, how long the trial had trained."""
    gains: Floats
    """[results, objectives], signed so that higher is better. -inf if the trial has failed."""
    violations: Floats
    """For each result, how far it breaks the constraints: 0 if it meets them, NaN if unknown."""
    trials: Sequence[Trial] = ()
    """The record's entry for each trial, with all metrics and times. Empty outside a sweep."""
    rungs: Sequence[int] = (1,)
    """The epochs at which trials are compared. The last is full length."""

    def latest(self) -> "Observations":
        """The same trials, each with only its last result."""
        by_length = np.argsort(self.epochs, kind="stable")
        kept = sorted(dict(zip(self.rows[by_length], by_length, strict=True)).values())
        results = ("rows", "epochs", "gains", "violations")
        return replace(self, **{name: getattr(self, name)[kept] for name in results})

    def ranks(self, rng: random.Random) -> Floats:
        """The rank of each result among all, from 0 (worst) to 1.

        Several objectives get random weights, and a result is judged mostly by its weakest. Over
        many proposals this reaches every part of the Pareto front (Knowles' ParEGO).
        """
        weights = [rng.expovariate(1) for _ in self.gains.T]
        shortfalls = np.column_stack([1 - quantiles(column) for column in self.gains.T]) * weights
        return quantiles(-shortfalls.max(axis=1) - 0.05 * shortfalls.sum(axis=1))


class Scores:
    """A cache of the record, so that comparing a thousand trials costs little more than ten.

    Each trial of the search has a row, and repeats have none. A row holds the trial's `Goal.merit`
    at its best epoch: over all its epochs, and over those up to each of the `rungs`. A rung that
    it has not reached holds NaN.
    """

    def __init__(self, record: Record, rungs: Sequence[int] = ()) -> None:
        self._record, self._rungs = record, rungs
        merit = 1 + len(record.goal.directions)
        self._table = np.zeros(
            0,
            [
                ("number", int),
                ("epochs", int),
                ("target", int),
                ("failed", bool),
                ("ended", bool),
                ("epoch_seconds", float),
                ("setup_seconds", float),
                ("best", float, (merit,)),
                ("rungs", float, (len(rungs), merit)),
                ("clock", float, (len(rungs) + 1,)),
            ],
        )
        self.trials: list[Trial] = []
        self.choices: list[Choices] = []
        self.repeats: list[Trial] = []
        self._rows: dict[int, int] = {}
        self._changes = 0
        self.refresh()

    def refresh(self) -> None:
        """Catch up with the record. Only the rows of trials that have changed are worked out."""
        new = self._record.trials[len(self.trials) + len(self.repeats) :]
        for trial in new:
            if trial.confirms is None:
                self._rows[trial.number] = len(self.trials)
                self.choices.append(trial.choices)
            (self.trials if trial.confirms is None else self.repeats).append(trial)
        if len(self.trials) > len(self._table):
            self._table = np.resize(self._table, 2 * len(self.trials))
        changed = {*self._record.changed[self._changes :], *(trial.number for trial in new)}
        self._changes = len(self._record.changed)
        for row in (self._rows[number] for number in changed if number in self._rows):
            self._table[row] = self._row(self.trials[row])
        table = self._table[: len(self.trials)]
        self.numbers: Indices = table["number"]
        self.epochs: Indices = table["epochs"]
        self.targets: Indices = table["target"]
        self.failed: Mask = table["failed"]
        self.ended: Mask = table["ended"]
        self.epoch_seconds: Floats = table["epoch_seconds"]
        self.setup_seconds: Floats = table["setup_seconds"]
        self.best: Floats = table["best"]
        """[trials, merit]"""
        self._at_rungs: Floats = table["rungs"]
        self._clock: Floats = table["clock"]
        self.scored: Mask = (self.epochs > 0) & ~self.failed

    def at(self, rung: int) -> Floats:
        """[trials, merit] within the first `rung` epochs."""
        return self._at_rungs[:, self._rungs.index(rung)]

    def observations(self, failed: Mask) -> Observations:
        """The results of `failed` rows rank last."""
        rungs = self._rungs
        # Without early stopping, a running trial counts from its first epoch.
        first = rungs[0] if len(rungs) > 1 else 1
        latest = np.where(failed, np.maximum(self.epochs, first), self.epochs)
        rows, columns = np.nonzero(np.column_stack([latest[:, None] > rungs, latest >= first]))
        order = np.argsort(self._clock[rows, columns], kind="stable")
        rows, columns = rows[order], columns[order]
        epochs = np.column_stack([np.tile(rungs, (len(latest), 1)), latest])[rows, columns]
        merits = np.concatenate([self._at_rungs, self.best[:, None]], axis=1)[rows, columns]
        gains = np.where(failed[rows, None], -np.inf, merits[:, 1:])
        violations = np.where(failed[rows], np.nan, -merits[:, 0])
        pending = (latest < rungs[0]) & (self.targets >= rungs[0]) & ~failed
        return Observations(
            self.choices, pending, rows, epochs, gains, violations, self.trials, rungs
        )

    def _row(self, trial: Trial) -> tuple[object, ...]:
        goal = self._record.goal
        better = partial(max, key=goal.epoch_merit)
        merits = list(map(goal.merit, accumulate((e.metrics for e in trial.history), better)))
        unknown = (np.nan,) * (1 + len(goal.directions))
        if trial.ended == "completed":
            # A script may end sooner, and its best epoch is then its score at full length.
            merits += merits[-1:] * (self._record.space.budget.epochs - len(merits))
        return (
            trial.number,
            len(merits),
            len(merits) if trial.ended else trial.target,
            trial.failure is not None,
            trial.ended is not None,
            trial.seconds / len(merits) if merits else np.nan,
            trial.setup_seconds,
            merits[-1] if merits else unknown,
            np.reshape(
                [merits[rung - 1] if rung <= len(merits) else unknown for rung in self._rungs],
                (len(self._rungs), len(unknown)),
            ),
            [max(trial.clock[:epoch], default=0) for epoch in (*self._rungs, None)],
        )
