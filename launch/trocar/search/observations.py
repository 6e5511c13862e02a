"""What a sampler learns from."""

import random
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from trocar.search.order import quantiles
from trocar.search.samplers.encoding import Floats
from trocar_spaces.tree import Choices


@dataclass(frozen=True)
class Observations:
    """What is known of the trials so far, be they finished, paused or running."""

    choices: Sequence[Choices]
    gains: Floats
    """[trials, objectives] at the best epoch so far; higher is better. NaN before the first."""
    violations: Floats
    failed: NDArray[np.bool_]

    @property
    def known(self) -> NDArray[np.bool_]:
        return self.failed | ~np.isnan(self.gains[:, 0])

    def standings(self, rng: random.Random) -> Floats:
        """The rank of each known trial, from 0 up to 1. Failures share the last.

        Several objectives are weighed afresh for each proposal, and a trial is judged mostly by its
        weakest. Over many proposals this reaches every part of the front (Knowles' ParEGO).
        """
        gains = np.where(self.failed[:, None], -np.inf, self.gains)[self.known]
        weights = [rng.expovariate(1) for _ in gains.T]
        shortfalls = np.column_stack([1 - quantiles(column) for column in gains.T]) * weights
        return quantiles(-shortfalls.max(axis=1) - 0.05 * shortfalls.sum(axis=1))
