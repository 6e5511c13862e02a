"""Learning-rate schedules: a multiplier for each epoch from 0.

The exponential and the polynomial one are those of Pissas et al., section 2.5. A schedule that sets
`per_step` is asked at every step, with a fractional epoch.
"""

import math

from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt

from trocar_trainables.settings import Component, Fraction


class _Restarts:
    def __init__(self, epochs: int, restarts: tuple[int, ...], factor: float) -> None:
        self._starts = sorted({0, *(epoch for epoch in restarts if epoch < epochs)})
        self._ends = [*self._starts[1:], epochs]
        self._factor = factor

    def locate(self, epoch: int) -> tuple[float, int, int]:
        """The multiplier that this epoch's segment starts at, its place there, and the length."""
        segment = sum(start <= epoch for start in self._starts) - 1
        start = self._starts[segment]
        return self._factor**segment, epoch - start, self._ends[segment] - start


class Exponential:
    def __init__(
        self,
        epochs: int,
        decay: Fraction = 0.98,
        restarts: tuple[PositiveInt, ...] = (),
        restart_factor: PositiveFloat = 0.65,
    ) -> None:
        self._decay = decay
        self._restarts = _Restarts(epochs, restarts, restart_factor)

    def __call__(self, epoch: int) -> float:
        base, place, _ = self._restarts.locate(epoch)
        return base * self._decay**place


class Polynomial:
    def __init__(
        self,
        epochs: int,
        power: NonNegativeFloat = 0.9,
        restarts: tuple[PositiveInt, ...] = (),
        restart_factor: PositiveFloat = 0.65,
    ) -> None:
        self._power = power
        self._restarts = _Restarts(epochs, restarts, restart_factor)

    def __call__(self, epoch: int) -> float:
        base, place, length = self._restarts.locate(epoch)
        return float(base * max(1 - place / length, 0) ** self._power)


class Cosine:
    """Half a cosine, from 1 down to `floor` at the end of training."""

    per_step = True

    def __init__(self, epochs: int, floor: Fraction = 0.0) -> None:
        self._epochs, self._floor = epochs, floor

    def __call__(self, epoch: float) -> float:
        height = (1 + math.cos(math.pi * min(epoch / self._epochs, 1))) / 2
        return self._floor + (1 - self._floor) * height


class Schedule(Component):
    kind = "schedule"
    built_in = {"exponential": Exponential, "polynomial": Polynomial, "cosine": Cosine}
    supplied = ("epochs",)
