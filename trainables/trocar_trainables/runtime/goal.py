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

    def merit(self, metrics: Metrics) -> tuple[float, ...]:
        """A sort key, higher being better: constraints first, then the objectives in order."""
        return (-self.violation(metrics), *self.gains(metrics))

    def best_epoch(self, history: Sequence[Metrics]) -> int:
        """The best epoch's number, counted from 1. The earliest wins a tie."""
        return 1 + max(range(len(history)), key=lambda index: self.merit(history[index]))

    def diverged(self, metrics: Metrics) -> list[str]:
        """The losses and goal metrics that are not finite."""
        return [
            name
            for name, value in metrics.items()
            if not math.isfinite(value) and (_LOSS.match(name) or name in self.metrics)
        ]
