"""Pause-and-promote successive halving: which paused trials have earned more epochs."""

import math
from collections.abc import Callable, Iterator
from itertools import pairwise, zip_longest
from typing import NamedTuple

import numpy as np

from trocar.search.scores import Floats, Indices, Mask, Scores, best_first
from trocar.store.trial import Trial
from trocar_spaces import Space


class Place(NamedTuple):
    """A trial that waits at a rung."""

    trial: Trial
    in_reach: bool
    """Whether it ranks high enough there to be promoted before the sweep ends."""


class Halving:
    """Ranks the trials at each rung. A promotion is a row of `scores`, and the epoch to reach."""

    def __init__(
        self, space: Space, scores: Scores, finals: Callable[[], Floats | None] = lambda: None
    ) -> None:
        """`finals` may forecast each trial's final score, which then ranks it at every rung."""
        self._scores, self._rungs = scores, space.rungs
        self._finals = finals if len(space.objective) == 1 else lambda: None
        self._reduction = space.search.reduction
        self._rankings: dict[int, tuple[bytes, Indices]] = {}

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
            ranking, waiting = self._ranking(rung, hopeful=False), self._waiting(idle, above)
            for place, row in enumerate(ranking[:wanted]):
                if not waiting[row]:
                    continue
                # Trials without a score are expected to take their share of the places.
                unscored = np.count_nonzero(coming & (scores.epochs < self._rungs[0]))
                rivals = unscored * wanted * self._reduction // max(scores.scored.sum(), 1)
                if index:
                    below = self._ranking(self._rungs[index - 1], hopeful=False)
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
            to_come = (trials - len(scores.trials)) * self._rungs[0] / rung
            entrants = max(float(promoted + to_come), trials * self._rungs[0] / rung)
            # Two more, since trials ahead may fail, and ranks shift a little as a rung fills.
            reach = max(math.ceil(entrants * rung / above), wanted) + 2
            ranks = np.flatnonzero(waiting[ranking])
            lines.append([Place(scores.trials[ranking[i]], bool(i < reach)) for i in ranks])
        return [place for places in zip_longest(*lines) for place in places if place]

    def _quota(self, rung: int, above: int) -> int:
        """How many of a rung's best may go on: the share `rung / above` of all that reached it.

        A sampler that learns keeps bringing better trials, and if each went on, few epochs would be
        left for new ones. So each promotion beyond the share takes a place away.
        """
        scores = self._scores
        share = int(np.count_nonzero(scores.epochs >= rung)) * rung // above
        promoted = int(np.count_nonzero((scores.targets >= above) & ~scores.failed))
        return max(share - max(promoted - share, 0), 0)

    def _waiting(self, idle: Mask, above: int) -> Mask:
        """A script pauses at its first checkpoint, which may lie between two rungs."""
        return idle & ~self._scores.ended & (self._scores.targets < above)

    def _ranking(self, rung: int, hopeful: bool = True) -> Indices:
        """The rows that reached a rung, best first. If `hopeful`, doubt counts for a trial."""
        scores = self._scores
        rows = np.flatnonzero((scores.epochs >= rung) & ~scores.failed)
        merits = scores.at(rung)[rows]
        if len(rows) > 1 and (finals := self._finals()) is not None:
            merits[:, 1] = ([1, hopeful] @ finals)[rows]
        # A leg changes one rung at most, so the others need no sorting.
        content = rows.tobytes() + merits.tobytes()
        if rung not in self._rankings or self._rankings[rung][0] != content:
            self._rankings[rung] = content, rows[best_first(merits)]
        return self._rankings[rung][1]
