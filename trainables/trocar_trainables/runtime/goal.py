"""What makes one epoch better than another."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

Metrics = Mapping[str, float]

_LOSS = re.compile(r"([^/]+/)?([^/]+_)?loss([_/]|$)")
"""`loss`, `train/loss` or `val_loss`, but not a class's score such as `val/f1/blood_loss`."""


@dataclass(frozen=True)
class Goal:
    directions: Mapping[str, str]
    """For each objective, "max" or "min". The first is the main one."""
    limits: Mapping[str, tuple[float, float]] = field(default_factory=dict)
    """The lowest and highest value allowed for each constrained metric."""
    keeps_closest: bool = field(default=False, repr=False)
    """Whether a trial that never meets the constraints keeps the weights that come closest."""

    @property
    def objective(self) -> str:
        return next(iter(self.directions))

    @property
    def sign(self) -> int:
        """The factor that makes higher better on the main objective."""
        return 1 if self.directions[self.objective] == "max" else -1

    @property
    def metrics(self) -> list[str]:
        return list(dict.fromkeys([*self.directions, *self.limits]))

    def gains(self, metrics: Metrics) -> tuple[float, ...]:
        """The objectives, signed so that higher is better."""
        return tuple(
            metrics[name] if direction == "max" else -metrics[name]
            for name, direction in self.directions.items()
        )

    def violation(self, metrics: Metrics) -> float:
        """How far the constraints are exceeded, each relative to its limit; 0 if all are met."""
        return sum(
            excess / (abs(limit) or 1)
            for name, (low, high) in self.limits.items()
            for limit, excess in ((low, low - metrics[name]), (high, metrics[name] - high))
            if excess > 0
        )

    def broken(self, metrics: Metrics) -> list[str]:
        """The constrained metrics that are outside their limits."""
        return [
            name for name, (low, high) in self.limits.items() if not low <= metrics[name] <= high
        ]

    def merit(self, metrics: Metrics) -> tuple[float, ...]:
        """A sort key for trials, higher being better: constraints first, then the objectives."""
        return (-self.violation(metrics), *self.gains(metrics))

    def epoch_merit(self, metrics: Metrics) -> tuple[float, ...]:
        """A sort key for one trial's epochs, which ignores by how much constraints are broken.

        An untrained network often comes closest to them, and its score says nothing of the trial.
        """
        return (not self.violation(metrics), *self.gains(metrics))

    def scoring_epoch(self, history: Sequence[Metrics]) -> int:
        """The epoch that gives a trial its score, counted from 1. The earliest wins a tie."""
        return 1 + history.index(max(history, key=self.epoch_merit))

    def best_epoch(self, history: Sequence[Metrics]) -> int:
        """The epoch whose weights are kept."""
        if self.keeps_closest:
            return 1 + history.index(max(history, key=self.merit))
        return self.scoring_epoch(history)

    def diverged(self, metrics: Metrics) -> list[str]:
        """The losses and goal metrics that are not finite."""
        return [
            name
            for name, value in metrics.items()
            if not math.isfinite(value) and (_LOSS.match(name) or name in self.metrics)
        ]
