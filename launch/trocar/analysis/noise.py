"""Whether two configurations' scores differ by more than another seed would change them."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from itertools import pairwise

import numpy as np

from trocar.store.trial import Trial
from trocar_trainables.runtime.goal import Goal

CONFIDENCE = 0.95
_CLOSE = 0.05
"""If no seeds measure the noise, scores within this part of the leader's count as tied."""


@dataclass(frozen=True)
class Sample:
    """The scores of one configuration, one for each seed."""

    values: list[float]
    movement: float
    """The largest change from one epoch to the next, in the second half of any run."""

    @staticmethod
    def of(runs: Sequence[Trial], goal: Goal) -> "Sample":
        halves = (run.history[run.epochs // 2 :] for run in runs)
        steps = (
            abs(after.metrics[goal.objective] - before.metrics[goal.objective])
            for half in halves
            for before, after in pairwise(half)
        )
        return Sample([run.value(goal) for run in runs], max(steps, default=0))

    @property
    def mean(self) -> float:
        return statistics.fmean(self.values)


def indistinct(leader: Sample, other: Sample, family: Sequence[Sample]) -> bool:
    """Whether `other` cannot be told apart from `leader`.

    This is the Tukey-Kramer test, which allows for the leader being picked from all of `family`.
    With one seed each, or with seeds that changed no score, there is no variance to test against.
    Another random stream may still move a score, by about as much as it moves between epochs.
    """
    gap = abs(leader.mean - other.mean)
    repeated = [sample.values for sample in family if len(sample.values) > 1]
    freedom = sum(len(values) - 1 for values in repeated)
    squares = sum((len(values) - 1) * statistics.variance(values) for values in repeated)
    # Differences this small are rounding, as from summing in another order.
    if math.sqrt(squares) <= 1e-6 * abs(leader.mean):
        return gap <= max(_CLOSE * abs(leader.mean), leader.movement, other.movement)
    error = math.sqrt(squares / freedom * (1 / len(leader.values) + 1 / len(other.values)) / 2)
    return gap <= _studentized_range(len(family), freedom) * error


def indistinct_on_folds(table: Sequence[Sequence[float]], row: int) -> bool:
    """Whether a row of scores, configurations × folds, cannot be told apart from the first.

    This is Tukey's test with the folds as blocks, so that a hard fold adds no noise.
    """
    scores = np.array(table)
    count, folds = scores.shape
    residuals = scores - scores.mean(axis=0) - scores.mean(axis=1, keepdims=True) + scores.mean()
    freedom = (count - 1) * (folds - 1)
    error = math.sqrt((residuals**2).sum() / freedom * variance_factor(folds, on_folds=True))
    return bool(
        abs(scores[0].mean() - scores[row].mean()) <= _studentized_range(count, freedom) * error
    )


def variance_factor(repeats: int, on_folds: bool) -> float:
    """What turns the variance of repeats' scores into that of their mean.

    Folds share most of their training videos, so they are not independent. Nadeau and Bengio (2003)
    allow for that by adding the ratio of scored to trained videos.
    """
    return 1 / repeats + (1 / (repeats - 1) if on_folds else 0)


@cache
def _studentized_range(samples: int, freedom: int) -> float:
    # Imported here, since scipy.stats takes a second and most commands do not need it.
    from scipy.stats import studentized_range

    return float(studentized_range.ppf(CONFIDENCE, samples, freedom))
