"""Pause-and-promote successive halving: which paused trials have earned more epochs."""

import math
from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise, zip_longest
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

from trocar.search.scores import Floats, Indices, Mask, Scores, best_first, quantiles
from trocar.store.trial import Trial
from trocar_spaces import Space
from trocar_spaces.tree import Choices

_FEWEST_TO_JUDGE = 5
"""How many trials must have reached a rung before the earlier ones are judged against it."""
_WEAK, _STRONG = 0.2, 0.8
"""Rank correlations with later scores, below and above which nothing else need be known."""
_OUTWEIGHED = 0.8
"""In between, a rung is of no use if later gains spread this much, relative to its scores."""
_LATEST_FIRST_RUNG = 1 / 4
"""As a share of full length. It bounds what a trial can cost when all scores are noise."""
_HINTED = 1 / 3
"""The share of full length from which a trial is ranked by its own scores alone."""
_HINT_WEIGHT = 10
"""How many trials it takes to outweigh the assumption that earlier sweeps predict well."""

Hints = Callable[[Sequence[Choices]], Floats | None]
"""Gives what earlier sweeps predict for each trial, or None if there are none."""


class Place(NamedTuple):
    """A trial that waits at a rung."""

    trial: Trial
    in_reach: bool
    """Whether it ranks high enough there to be promoted before the sweep ends."""


def rungs(space: Space) -> list[int]:
    """The epochs at which trials can pause to be compared. The last is full length."""
    found, epoch = [], space.search.first_rung or 1
    while space.early_stopping and epoch < space.budget.epochs:
        found.append(epoch)
        epoch *= space.search.reduction
    return [*found, space.budget.epochs]


class Halving:
    """Ranks the trials at each rung. A promotion is a row of `scores`, and the epoch to reach."""

    def __init__(self, space: Space, scores: Scores, hints: Hints = lambda choices: None) -> None:
        self._scores, self._hints = scores, hints
        self._is_warm = hints([]) is not None
        self._rungs = rungs(space)
        self._reduction = space.search.reduction
        most = 0 if space.search.first_rung else _LATEST_FIRST_RUNG * space.budget.epochs
        self._latest_first = max(r for r in self._rungs if r <= most or r == self._rungs[0])
        self._one_objective = len(space.objective) == 1
        self._rankings: dict[int, tuple[bytes, Indices]] = {}

    def useful_rungs(self) -> list[int]:
        """The rungs from the first whose scores predict later ones. New trials train to it.

        Each is judged against the highest rung that enough trials have reached. Trials that pass
        a rung still leave their score there, so it can come back into use.
        """
        scores, steps, first = self._scores, self._rungs, 0
        filled = [r for r in steps if np.count_nonzero(scores.epochs >= r) >= _FEWEST_TO_JUDGE]
        for rung in filled[:-1]:
            reached = scores.epochs >= rung
            early, later = scores.at(rung)[reached, 1], scores.at(filled[-1])[reached, 1]
            if rung == self._latest_first or _predicts(early, later):
                break
            first += 1
        return steps[first:]

    def promotions(self, idle: Mask) -> Iterator[tuple[int, int]]:
        """The paused trials among the best of their rung, highest rung first."""
        for rung, above in reversed(list(pairwise(self._rungs))):
            quota, waiting = self._quota(rung, above), self._waiting(idle, above)
            if quota and waiting.any():
                best = self._ranking(rung)[:quota]
                yield from ((int(row), above) for row in best[waiting[best]])

    def last_promotions(self, idle: Mask, wanted: int) -> Iterator[tuple[int, int]]:
        """Once no trial is left to start, the `wanted` best of every rung go on, however few.

        They do not wait for a rung to fill up, unless a trial on its way there may well beat them.
        """
        scores = self._scores
        for index, (rung, above) in enumerate(pairwise(self._rungs)):
            coming = ~idle & ~scores.failed & (scores.epochs < rung)
            ranking, waiting = self._ranking(rung), self._waiting(idle, above)
            for place, row in enumerate(ranking[:wanted]):
                if not waiting[row]:
                    continue
                # Trials without a score are expected to take their share of the places.
                unscored = np.count_nonzero(coming & (scores.epochs < self._rungs[0]))
                rivals = unscored * wanted * self._reduction // max(scores.scored.sum(), 1)
                if index:
                    below = self._ranking(self._rungs[index - 1])
                    rivals += np.count_nonzero(coming[below[: np.argmax(below == row)]])
                if place + min(rivals, np.count_nonzero(coming)) < wanted:
                    yield int(row), above

    def keeps_running(self, row: int, rung: int, above: int) -> bool:
        """Whether a trial that cannot wait at a rung is among the best that have reached it."""
        ranking, merits = self._ranking(rung), self._scores.at(rung)
        best = ranking[: self._quota(rung, above) or 1]
        # A tie is no reason to stop, as when all trials begin at the level of chance.
        is_tied = np.array_equal(merits[row], merits[best[-1]])
        return len(ranking) < self._reduction or row in best or is_tied

    def queue(self, idle: Mask, trials: float, wanted: int) -> list[Place]:
        """The waiting trials: each rung's best first, then each rung's second best, and so on.

        One is in reach if its rank would earn it a promotion in a sweep of `trials` trials even
        if all that come later are worse, or if it is among the `wanted` best of its rung.
        """
        scores, lines = self._scores, []
        for rung, above in reversed(list(pairwise(self._rungs))):
            ranking, waiting = self._ranking(rung), self._waiting(idle, above)
            promoted = np.count_nonzero(scores.targets >= rung)
            # The trials that are still to start may skip the first rungs.
            to_come = (trials - len(scores.trials)) * min(1, self._latest_first / rung)
            entrants = max(float(promoted + to_come), trials * self._rungs[0] / rung)
            # Two more, since trials ahead may fail, and ranks shift a little as a rung fills.
            reach = max(math.ceil(entrants * rung / above), wanted) + 2
            ranks = np.flatnonzero(waiting[ranking])
            lines.append([Place(scores.trials[ranking[i]], bool(i < reach)) for i in ranks])
        return [place for places in zip_longest(*lines) for place in places if place]

    def _quota(self, rung: int, above: int) -> int:
        """How many of a rung's best may go on: the share `rung / above` of all that reached it."""
        reached = int(np.count_nonzero(self._scores.epochs >= rung))
        # After a warm start the first trials are promising, so a rung waits for one fewer of them,
        # as long as that leaves two to compare or it is the last pause.
        sooner = self._is_warm and (above > 2 * rung or above == self._rungs[-1])
        quota = (reached + sooner) * rung // above
        # A sampler that learns keeps bringing better trials. If each of them went on, few epochs
        # would be left for new ones. A Pareto front needs the whole quota, though.
        if self._one_objective and np.count_nonzero(self._scores.targets >= above) >= quota > 1:
            return quota // 2
        return quota

    def _waiting(self, idle: Mask, above: int) -> Mask:
        """A script pauses at its first checkpoint, which may lie between two rungs."""
        return idle & ~self._scores.ended & (self._scores.targets < above)

    def _ranking(self, rung: int) -> Indices:
        """The rows that reached a rung, best first."""
        scores = self._scores
        rows = np.flatnonzero((scores.epochs >= rung) & ~scores.failed)
        merits = scores.at(rung)[rows]
        weight = 1 - rung / (_HINTED * self._rungs[-1])
        hints = self._hints(scores.choices) if self._one_objective and weight > 0 else None
        if hints is not None:
            merits[:, 1] = _with_hints(merits[:, 1], hints[rows], weight)
        # A leg changes one rung at most, so the others need no sorting.
        content = rows.tobytes() + merits.tobytes()
        if rung not in self._rankings or self._rankings[rung][0] != content:
            self._rankings[rung] = content, rows[best_first(merits)]
        return self._rankings[rung][1]


def _predicts(early: Floats, later: Floats) -> bool:
    """Whether early scores say enough about later ones, which are NaN for trials that paused."""
    went_on = ~np.isnan(later)
    ranks, later_ranks = quantiles(early[went_on]) - 0.5, quantiles(later[went_on]) - 0.5
    # Only the best went on, and even a good rung ranks those poorly among themselves. So it may
    # also prove itself by differences between all trials that later gains do not outweigh.
    outweighed = _spread((later - early)[went_on]) > _OUTWEIGHED * _spread(early)
    needed = _STRONG if outweighed else _WEAK
    return bool(ranks @ later_ranks >= needed * later_ranks @ later_ranks)


def _spread(values: Floats) -> float:
    """The interquartile range, which a loss that has exploded does not affect."""
    ordered, quarter = np.sort(values), len(values) // 4
    return float(ordered[-1 - quarter] - ordered[quarter])


def _with_hints(gains: Floats, hints: Floats, weight: float) -> Floats:
    """Add what earlier sweeps predict to early scores, as far as the two have agreed so far."""
    ranks = ndtri(quantiles(gains))
    hints = hints - hints.sum() / max(len(hints), 1)
    trust = (hints @ ranks + _HINT_WEIGHT) / (hints @ hints + _HINT_WEIGHT)
    blended: Floats = ranks + weight * np.clip(trust, 0, 1) * hints
    return blended
