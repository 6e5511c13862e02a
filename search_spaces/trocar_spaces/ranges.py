"""A range of numbers, and all of its arithmetic."""

import math
from dataclasses import dataclass, field
from fractions import Fraction
from functools import cached_property
from typing import Any

from trocar_spaces.keywords import KINDS

KeyPath = tuple[str | int, ...]


@dataclass(frozen=True)
class Range:
    name: str
    low: float
    high: float
    log: bool = False
    integer: bool = False
    step: float = 0
    """Its values lie this far apart, from `low` to `high`. 0 if it is continuous."""
    path: KeyPath = field(default=(), compare=False, repr=False)
    """Where its bounds stand in `params`, as in `("loss", "choice", 1, "threshold", "uniform")`."""

    @cached_property
    def size(self) -> float:
        """The number of its values."""
        return round(self.index(self.high)) + 1 if self.step else math.inf

    def index(self, value: float) -> Fraction:
        """How many steps a value lies above `low`."""
        return (exact(value) - exact(self.low)) / exact(self.step)

    def nth(self, index: float) -> float:
        """The value that lies a whole number of steps above `low`."""
        if self.integer:
            return int(self.low + index * self.step)
        return float(exact(self.low) + int(index) * exact(self.step))

    def at(self, position: float) -> float:
        """The value that lies `position`, from 0 to 1, along the range on its own scale.

        With a step, each value takes up the stretch from itself to the next.
        """
        top = self.high + self.step
        if self.log:
            value = math.exp(math.log(self.low) * (1 - position) + math.log(top) * position)
        else:
            value = self.low * (1 - position) + top * position
        if self.step:
            steps = (value - self.low) / self.step if self.log else self.size * position
            value = self.nth(steps // 1)
        return min(max(value, self.low), self.high)

    def centre(self, value: float) -> float:
        """The inverse of `at`. With a step, it is the middle of the value's stretch."""
        if not self.step:
            return self.position(value)
        if not self.log:
            return ((value - self.low) / self.step + 0.5) / self.size
        stretch = self.position(value) + self.position(value + self.step)
        return stretch / 2 / self.position(self.high + self.step)

    def position(self, value: float) -> float:
        """Where a value lies on the range's own scale, from 0 at `low` to 1 at `high`."""
        if self.log:
            return math.log(value / self.low) / math.log(self.high / self.low)
        return (value - self.low) / (self.high - self.low)

    def nearest(self, value: float) -> float:
        """The range's own value that is closest to this one, as an `int` if it is whole."""
        value = min(max(value, self.low), self.high)
        return self.nth(round(self.index(value))) if self.step else float(value)

    def holds(self, value: Any) -> bool:
        """A step forgives a rounding error, as in the `0.1 * 3` that a sampler may propose."""
        return (
            type(value) in (int, float)
            and self.low - self.step <= value <= self.high + self.step
            and abs(value - self.nearest(value)) <= self.step * 1e-9
        )


def exact(number: float) -> Fraction:
    """A number as it is written, so that three times 0.1 is 0.3."""
    return Fraction(str(number))


def written(low: float, high: float, log: bool, integer: bool, step: float = 0) -> dict[str, Any]:
    """A range as a space file has it."""
    bounds = [math.ceil(low), math.floor(high)] if integer else [low, high]
    has_step = step and not (integer and step == 1)
    return {KINDS[log, integer]: bounds} | ({"step": step} if has_step else {})
