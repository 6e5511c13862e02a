"""Pause-and-promote successive halving: which paused trials have earned more epochs."""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np

from trocar.search.encoding import Floats
from trocar.search.evidence import quantiles
from trocar.search.scores import Indices, Mask, Scores
from trocar_spaces import Space


def rungs(space: Space) -> list[int]:
    """The epochs at which trials pause to be compared. The last is full length."""
    found, epoch = [], space.search.first_rung
    while space.early_stopping and epoch < space.budget.epochs:
        found.append(epoch)
        epoch *= space.search.reduction
    return [*found, space.budget.epochs]


def best_first(merits: Floats) -> Indices:
    """The order of [trials, merit]. Of equals the older comes first, so a tie displaces nobody.

    With several objectives, trials that fewer others beat on all of them come first, and of those
    the ones that stand highest on any one.
    """
    keys = list(merits.T)
    if len(keys) > 2:
        standing = np.max([quantiles(gain) for gain in keys[1:]], axis=0)
        keys[1:1] = [-_beaten_by(merits), standing]
    return np.lexsort([-key for key in reversed(keys)])


def _beaten_by(merits: Floats) -> Floats:
    as_good = np.ones((len(merits), len(merits)), dtype=bool)
    for column in merits.T:
        as_good &= column[:, None] >= np.ascontiguousarray(column)
    counts: Floats = (as_good & ~as_good.T).sum(axis=0, dtype=float)
    return counts


class Halving:
    """Its methods yield legs: the row of a trial in `scores`, and the epoch to train it to."""

    def __init__(self, space: Space, scores: Scores) -> None:
        self._scores = scores
        self._rungs = rungs(space)
        self._reduction = space.search.reduction

    def promotions(self, idle: Mask) -> Iterator[tuple[int, int]]:
        """The paused trials among the best of their rung, highest rung first."""
        for rung, above in reversed(list(pairwise(self._rungs))):
            quota = np.count_nonzero(self._scores.epochs >= rung) // self._reduction
            best = self._standing(rung)[:quota]
            yield from ((int(row), above) for row in best[self._waiting(idle, rung)[best]])

    def last_promotions(self, idle: Mask, wanted: int) -> Iterator[tuple[int, int]]:
        """Once no trial is left to start, the `wanted` best of every rung go on, however few.

        They do not wait for a rung to fill up, unless a trial on its way there may well beat them.
        """
        scores = self._scores
        for index, (rung, above) in enumerate(pairwise(self._rungs)):
            coming = ~idle & ~scores.failed & (scores.epochs < rung)
            standing, waiting = self._standing(rung), self._waiting(idle, rung)
            for place, row in enumerate(standing[:wanted]):
                if not waiting[row]:
                    continue
                # Of the trials without a score, expect their share of the places.
                unscored = np.count_nonzero(coming & (scores.epochs < self._rungs[0]))
                rivals = unscored * wanted * self._reduction // max(scores.scored.sum(), 1)
                if index:
                    below = self._standing(self._rungs[index - 1])
                    rivals += np.count_nonzero(coming[below[: np.argmax(below == row)]])
                if place + min(rivals, np.count_nonzero(coming)) < wanted:
                    yield int(row), above

    def _waiting(self, idle: Mask, rung: int) -> Mask:
        return idle & (self._scores.targets <= rung)

    def _standing(self, rung: int) -> Indices:
        rows = np.flatnonzero((self._scores.epochs >= rung) & ~self._scores.failed)
        return rows[best_first(self._scores.at(rung)[rows])]
