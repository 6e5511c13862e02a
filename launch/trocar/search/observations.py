"""What a sampler learns from."""

import random
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from trocar.search.order import Floats, Indices, Mask, quantiles
from trocar.store.trial import Trial
from trocar_spaces.tree import Choices


@dataclass(frozen=True)
class Observations:
    """The trials so far, be they finished, paused or running, and their results.

    A trial has one result for each rung that it has reached, and one for its latest epoch if that
    lies between rungs. A result is the trial's best epoch up to then.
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
