"""What a sampler learns from."""

import random
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtri

from trocar.search.encoding import Floats
from trocar_spaces.tree import Choices


@dataclass(frozen=True)
class Evidence:
    """What is known of the trials so far, be they finished, paused or running."""

    choices: Sequence[Choices]
    gains: Floats
    """[trials, objectives] at the best epoch so far; higher is better. NaN before the first."""
    violations: Floats
    failed: NDArray[np.bool_]

    @property
    def known(self) -> NDArray[np.bool_]:
        return self.failed | ~np.isnan(self.gains[:, 0])

    def targets(self, rng: random.Random) -> Floats:
        """A score for each known trial. Only ranks count, and failures share the last one.

        Several objectives are weighed afresh for each proposal, and a trial is judged mostly by its
        weakest. Over many proposals this reaches every part of the front (Knowles' ParEGO).
        """
        gains = np.where(self.failed[:, None], -np.inf, self.gains)[self.known]
        weights = [rng.expovariate(1) for _ in gains.T]
        shortfalls = np.column_stack([1 - quantiles(column) for column in gains.T]) * weights
        return warp(quantiles(-shortfalls.max(axis=1) - 0.05 * shortfalls.sum(axis=1)))


def warp(q: Floats) -> Floats:
    return ndtri(q)


def quantiles(values: Floats) -> Floats:
    """Ranks between 0 and 1. Equal values share theirs."""
    ordered = np.sort(values)
    below, up_to = ordered.searchsorted(values, "left"), ordered.searchsorted(values, "right")
    return (below + up_to) / (2 * len(values))
