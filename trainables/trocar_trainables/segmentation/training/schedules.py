"""Learning-rate schedules: a multiplier for each epoch from 0.

The exponential and the polynomial one are those of Pissas et al., section 2.5. A schedule that sets
`per_step` is asked at every step, with a fractional epoch.
"""

import math
from dataclasses import dataclass

from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt

from trocar_trainables.settings import Component, Fraction


def _locate(epoch: int, epochs: int, restarts: tuple[int, ...]) -> tuple[int, int, int]:
    """How many restarts came before this epoch's segment, its place there, and the length."""
    bounds = [*sorted({0, *(start for start in restarts if start < epochs)}), epochs]
    segment = sum(start <= epoch for start in bounds[:-1]) - 1
    return segment, epoch - bounds[segment], bounds[segment + 1] - bounds[segment]


@dataclass
class Exponential:
    epochs: int
    decay: Fraction = 0.98
    restarts: tuple[PositiveInt, ...] = ()
    restart_factor: PositiveFloat = 0.65

    def __call__(self, epoch: int) -> float:
        segment, place, _ = _locate(epoch, self.epochs, self.restarts)
        return self.restart_factor**segment * self.decay**place


@dataclass
class Polynomial:
    epochs: int
    power: NonNegativeFloat = 0.9
    restarts: tuple[PositiveInt, ...] = ()
    restart_factor: PositiveFloat = 0.65

    def __call__(self, epoch: int) -> float:
        segment, place, length = _locate(epoch, self.epochs, self.restarts)
        return float(self.restart_factor**segment * max(1 - place / length, 0) ** self.power)


@dataclass
class Cosine:
    """Half a cosine, from 1 down to `floor` at the end of training."""

    epochs: int
    floor: Fraction = 0.0
    per_step = True

    def __call__(self, epoch: float) -> float:
        height = (1 + math.cos(math.pi * min(epoch / self.epochs, 1))) / 2
        return self.floor + (1 - self.floor) * height


class Schedule(Component):
    kind = "schedule"
    built_in = {"exponential": Exponential, "polynomial": Polynomial, "cosine": Cosine}
    supplied = ("epochs",)
