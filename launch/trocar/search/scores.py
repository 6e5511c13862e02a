"""A record's trials as arrays, so that comparing a thousand costs little more than ten."""

from collections.abc import Sequence
from functools import partial
from itertools import accumulate

import numpy as np

from trocar.search.observations import Observations
from trocar.search.order import Floats, Indices, Mask
from trocar.store.record import Record
from trocar.store.trial import Trial
from trocar_spaces.tree import Choices


class Scores:
    """A cache of the record, with a row for each trial of the search. Repeats are left out.

    It holds each trial's `Goal.merit` at its best epoch: over all its epochs, and over those up to
    each of the `rungs`. A rung that a trial has not reached holds NaN.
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
                ("epoch_seconds", float),
                ("setup_seconds", float),
                ("best", float, (merit,)),
                ("rungs", float, (len(rungs), merit)),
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
        self.epoch_seconds: Floats = table["epoch_seconds"]
        self.setup_seconds: Floats = table["setup_seconds"]
        self.best: Floats = table["best"]
        """[trials, merit]"""
        self._at_rungs: Floats = table["rungs"]
        self.scored: Mask = (self.epochs > 0) & ~self.failed

    def at(self, rung: int) -> Floats:
        """[trials, merit] within the first `rung` epochs."""
        return self._at_rungs[:, self._rungs.index(rung)]

    def observations(self, rungs: Sequence[int], failed: Mask) -> Observations:
        """The results at some of the rungs. Those of `failed` rows rank last."""
        # Without early stopping, a running trial counts from its first epoch.
        first = rungs[0] if len(rungs) > 1 else 1
        latest = np.where(failed, np.maximum(self.epochs, first), self.epochs)
        reached = np.column_stack([latest[:, None] > rungs, latest >= first])
        epochs = np.column_stack([np.tile(rungs, (len(latest), 1)), latest])[reached]
        merits = np.stack([*map(self.at, rungs), self.best], axis=1)[reached]
        rows = np.nonzero(reached)[0]
        gains = np.where(failed[rows, None], -np.inf, merits[:, 1:])
        violations = np.where(failed[rows], np.nan, -merits[:, 0])
        pending = (latest < first) & (self.targets >= first)
        return Observations(self.choices, pending, rows, epochs, gains, violations, self.trials)

    def _row(self, trial: Trial) -> tuple[object, ...]:
        goal = self._record.goal
        better = partial(max, key=goal.epoch_merit)
        merits = list(map(goal.merit, accumulate((e.metrics for e in trial.history), better)))
        unknown = (np.nan,) * (1 + len(goal.directions))
        return (
            trial.number,
            trial.epochs,
            trial.target,
            trial.failure is not None,
            trial.seconds / trial.epochs if merits else np.nan,
            trial.setup_seconds,
            merits[-1] if merits else unknown,
            np.reshape(
                [merits[rung - 1] if rung <= len(merits) else unknown for rung in self._rungs],
                (len(self._rungs), len(unknown)),
            ),
        )
