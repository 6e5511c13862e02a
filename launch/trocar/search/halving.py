"""Pause-and-promote successive halving: which paused trials have earned more epochs."""

import math
from collections.abc import Callable, Iterator
from itertools import pairwise, zip_longest
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

from trocar.search.order import Indices, best_first, quantiles
from trocar.search.samplers.encoding import Floats
from trocar.search.scores import Mask, Scores
from trocar.store.trial import Trial
from trocar_spaces import Space

_HINTED = 1 / 6
"""The part of full length by which a trial's own scores have replaced what was expected of it."""
_PRIOR_PSEUDO_TRIALS = 4
"""How many trials the belief that hints hold good is worth."""

Hints = Callable[[Scores], Floats | None]
"""What earlier sweeps expected of each trial, if there are any."""


class Place(NamedTuple):
    """A trial that waits at a rung."""

    trial: Trial
    in_reach: bool
    """Whether it ranks high enough there to be promoted before the sweep ends."""


def rungs(space: Space) -> list[int]:
    """The epochs at which trials pause to be compared. The last is full length."""
    found, epoch = [], space.search.first_rung
    while space.early_stopping and epoch < space.budget.epochs:
        found.append(epoch)
        epoch *= space.search.reduction
    return [*found, space.budget.epochs]


def marks(space: Space) -> list[int]:
    """The epochs whose scores the halving reads."""
    return sorted({mark for rung in rungs(space)[:-1] for mark in (_before(rung), rung)})


def _before(rung: int) -> int:
    return max(1, 2 * rung // 3)


class Halving:
    """Its methods yield legs: the row of a trial in `scores`, and the epoch to train it to."""

    def __init__(self, space: Space, scores: Scores, hints: Hints) -> None:
        self._scores, self._hints = scores, hints
        self._is_warm = hints(scores) is not None
        self._rungs = rungs(space)
        self._reduction = space.search.reduction
        self._one_objective = len(space.objective) == 1
        self._rankings: dict[int, tuple[bytes, Indices]] = {}

    def promotions(self, idle: Mask, leaders: Indices) -> Iterator[tuple[int, int]]:
        """The paused trials among the best of their rung, highest rung first."""
        for index, (rung, above) in reversed(list(enumerate(pairwise(self._rungs)))):
            best = self._ranking(rung)[: self._quota(rung, above)]
            due = best[self._waiting(idle, rung)[best]]
            if index and len(due):
                due = due[~self._hopeless(due, self._rungs[index - 1], rung, leaders[-1])]
            yield from ((int(row), above) for row in due)

    def last_promotions(self, idle: Mask, wanted: int) -> Iterator[tuple[int, int]]:
        """Once no trial is left to start, the `wanted` best of every rung go on, however few.

        They do not wait for a rung to fill up, unless a trial on its way there may well beat them.
        """
        scores = self._scores
        for index, (rung, above) in enumerate(pairwise(self._rungs)):
            coming = ~idle & ~scores.failed & (scores.epochs < rung)
            standing, waiting = self._ranking(rung), self._waiting(idle, rung)
            for place, row in enumerate(standing[:wanted]):
                if not waiting[row]:
                    continue
                # Of the trials without a score, expect their share of the places.
                unscored = np.count_nonzero(coming & (scores.epochs < self._rungs[0]))
                rivals = unscored * wanted * self._reduction // max(scores.scored.sum(), 1)
                if index:
                    below = self._ranking(self._rungs[index - 1])
                    rivals += np.count_nonzero(coming[below[: np.argmax(below == row)]])
                if place + min(rivals, np.count_nonzero(coming)) < wanted:
                    yield int(row), above

    def queue(self, idle: Mask, trials: float, wanted: int) -> list[Place]:
        """The waiting trials, each rung's best first, then each rung's second best, and so on.

        One is in reach if its rank would earn it a promotion in a sweep of `trials` trials even
        if all that come later are worse, or if it is among the `wanted` best of its rung.
        """
        scores, lines = self._scores, []
        for rung, above in reversed(list(pairwise(self._rungs))):
            standing, waiting = self._ranking(rung), self._waiting(idle, rung)
            promoted = np.count_nonzero(scores.targets >= rung)
            entrants = max(promoted, trials * self._rungs[0] / rung)
            # Two more, since trials ahead may fail, and ranks shift a little as a rung fills.
            reach = max(math.ceil(entrants * rung / above), wanted) + 2
            ranks = np.flatnonzero(waiting[standing])
            lines.append([Place(scores.trials[standing[i]], bool(i < reach)) for i in ranks])
        return [place for places in zip_longest(*lines) for place in places if place]

    def _quota(self, rung: int, above: int) -> int:
        """One in `reduction`, or more if the step to full length is a shorter one."""
        reached = int(np.count_nonzero(self._scores.epochs >= rung))
        # After a warm start the first trials are promising, so a rung waits for one fewer of them,
        # as long as that leaves two to compare.
        quota = (reached + (self._is_warm and above > 2 * rung)) * rung // above
        # A learning sampler keeps bringing better trials. Were each that enters the quota promoted,
        # however many went before it, few epochs would be left for new ones. A front needs
        # the whole quota, though.
        if self._one_objective and np.count_nonzero(self._scores.targets > rung) >= quota > 1:
            return quota // 2
        return max(quota, 1) if above < 2 * rung else quota

    def _hopeless(self, rows: Indices, below: int, rung: int, leader: int) -> Mask:
        """Behind the leader at this rung, and too slow to catch it even if it never slowed down."""
        scores = self._scores
        if not self._one_objective or scores.best[leader, 0] < 0:
            # There is no one score to beat, with several objectives or none within the constraints.
            return np.zeros(len(rows), dtype=bool)
        now = scores.at(rung)[:, 1]
        pace = (now[rows] - scores.at(below)[rows, 1]) / (rung - below)
        in_reach = now[rows] + pace * (self._rungs[-1] - rung) >= scores.best[leader, 1]
        hopeless: Mask = ~(in_reach | (now[rows] >= now[leader]))
        return hopeless

    def _waiting(self, idle: Mask, rung: int) -> Mask:
        return idle & (self._scores.targets <= rung)

    def _ranking(self, rung: int) -> Indices:
        """Best first. The gain over the last third counts twice, which helps slow starters."""
        scores = self._scores
        rows = np.flatnonzero((scores.epochs >= rung) & ~scores.failed)
        merits = scores.at(rung)[rows]
        if len(rows) and rung > 1:
            # Without a floor, a loss that has come down from a huge value would look the best.
            floor = np.sort(merits[:, 1])[len(rows) // 4]
            gained = merits[:, 1] - np.maximum(scores.at(_before(rung))[rows, 1], floor)
            merits[:, 1] += np.maximum(gained, 0)
        say = 1 - rung / (_HINTED * self._rungs[-1])
        if self._one_objective and say > 0 and (hints := self._hints(scores)) is not None:
            merits[:, 1] = _with_hints(merits[:, 1], hints[rows], say)
        # A leg changes one rung at most, so the others need no sorting.
        content = rows.tobytes() + merits.tobytes()
        if rung not in self._rankings or self._rankings[rung][0] != content:
            self._rankings[rung] = content, rows[best_first(merits)]
        return self._rankings[rung][1]


def _with_hints(gains: Floats, hints: Floats, say: float) -> Floats:
    """Early scores say little of final ones, so hints count too, as far as they have held good."""
    standings = ndtri(quantiles(gains))
    hints = hints - hints.sum() / max(len(hints), 1)
    trust = (hints @ standings + _PRIOR_PSEUDO_TRIALS) / (hints @ hints + _PRIOR_PSEUDO_TRIALS)
    blended: Floats = standings + say * np.clip(trust, 0, 1) * hints
    return blended
