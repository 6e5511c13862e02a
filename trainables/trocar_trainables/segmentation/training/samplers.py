"""Which training frames make up each batch (Pissas et al., section 2.4).

A sampler is given `pixels`, the counts of frames × classes, and yields an epoch's batches from
`batches(random)`. If it has `observe(iou)`, that gets each batch's IoU by class, two steps late so
that the device never waits. If it has `state_dict` and `load_state_dict`, checkpoints use them.
"""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray
from pydantic import PositiveInt

from trocar_trainables.settings import Component, Fraction

PAPER_THRESHOLD = 0.15

Counts = NDArray[np.int64]
Values = NDArray[np.float64]


def class_repeat_factors(pixels: Counts, threshold: float) -> Values:
    """max(1, √(t / f)), where f is the share of frames that show the class; 1 if none does."""
    frequency = (pixels > 0).mean(axis=0)
    ratio = np.divide(threshold, frequency, out=np.ones_like(frequency), where=frequency > 0)
    factors: Values = np.sqrt(ratio).clip(min=1)
    return factors


def _shuffled(frames: Counts, batch_size: int, random: np.random.Generator) -> Iterator[Counts]:
    """Whole batches only: batch norm fails on a last batch of one frame."""
    whole = len(frames) // batch_size * batch_size
    return iter(random.permutation(frames)[:whole].reshape(-1, batch_size))


class Uniform:
    def __init__(self, pixels: Counts, batch_size: int) -> None:
        self._frames = np.arange(len(pixels))
        self._batch_size = batch_size

    def batches(self, random: np.random.Generator) -> Iterator[Counts]:
        return _shuffled(self._frames, self._batch_size, random)


class RepeatFactor:
    """Repeats a frame by the factor of its rarest class, rounded at random each epoch."""

    def __init__(
        self, pixels: Counts, batch_size: int, threshold: Fraction = PAPER_THRESHOLD
    ) -> None:
        self.factors = np.where(pixels > 0, class_repeat_factors(pixels, threshold), 1).max(axis=1)
        self._batch_size = batch_size

    def batches(self, random: np.random.Generator) -> Iterator[Counts]:
        repeats = np.floor(self.factors + random.random(len(self.factors))).astype(np.int64)
        return _shuffled(np.arange(len(repeats)).repeat(repeats), self._batch_size, random)


def quotas(iou: Values, batch_size: int) -> Counts:
    """How many of a batch's frames each class chooses, the worst classes first."""
    # The authors' code has softmax((1 - IoU)²), which their paper prints as softmax(1 - IoU²).
    weights = np.exp((1 - iou) ** 2)
    order = np.argsort(-weights, kind="stable")
    filled = np.ceil(weights[order] / weights.sum() * batch_size).cumsum().clip(max=batch_size)
    slots = np.zeros(len(iou), np.int64)
    slots[order] = np.diff(filled, prepend=0)
    return slots


class Adaptive:
    """Fills batches with frames that are rich in the classes with the lowest running IoU."""

    def __init__(
        self,
        pixels: Counts,
        batch_size: int,
        smoothing: Fraction = 0.1,
        candidates: PositiveInt = 10,
    ) -> None:
        self._pixels = pixels
        self._batch_size = batch_size
        self._smoothing = smoothing
        self._candidates = min(candidates, len(pixels))
        # A class that no frame shows would hold the lowest IoU, and waste its slots, for ever.
        self._shown = np.flatnonzero(pixels.any(axis=0))
        self.iou = np.full(pixels.shape[1], 0.5)

    def batches(self, random: np.random.Generator) -> Iterator[Counts]:
        for _ in range(len(self._pixels) // self._batch_size):
            labels = self._shown.repeat(quotas(self.iou[self._shown], self._batch_size))
            yield np.array([self._richest(label, random) for label in labels.tolist()])

    def _richest(self, label: int, random: np.random.Generator) -> int:
        frames = random.choice(len(self._pixels), self._candidates, replace=False)
        return int(frames[self._pixels[frames, label].argmax()])

    def observe(self, iou: Values) -> None:
        """Classes absent from the batch count as 0, which favours the rare ones."""
        self.iou = self.iou + self._smoothing * (np.nan_to_num(iou) - self.iou)

    def state_dict(self) -> dict[str, list[float]]:
        return {"iou": self.iou.tolist()}

    def load_state_dict(self, state: dict[str, list[float]]) -> None:
        self.iou = np.array(state["iou"])


class Sampler(Component):
    kind = "sampler"
    built_in = {"uniform": Uniform, "repeat_factor": RepeatFactor, "adaptive": Adaptive}
    supplied = ("pixels", "batch_size")
