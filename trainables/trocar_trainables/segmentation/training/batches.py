"""What the network is fed: augmented frames, or the cached features of a frozen backbone."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import tee

import numpy as np
import torch
from torch import Tensor

from trocar_trainables.common.precision import Precision
from trocar_trainables.pipeline import Context
from trocar_trainables.segmentation.data.dataset import Dataset
from trocar_trainables.segmentation.data.frame_cache import Batch, FrameStore
from trocar_trainables.segmentation.models.frozen import FrozenBackbone
from trocar_trainables.segmentation.models.network import Inputs, to_images
from trocar_trainables.segmentation.training.augment import Augmentation, augment
from trocar_trainables.segmentation.training.features import FeatureStore, views

Draws = Iterable[Sequence[int]]
"""The frames of each batch, by their numbers within the split."""


class FrameBatches:
    """Feeds a whole network with images. A split is cached when it is first asked for."""

    def __init__(
        self, dataset: Dataset, size: tuple[int, int], augmentation: Augmentation, context: Context
    ) -> None:
        self._dataset, self._size, self._context = dataset, size, context
        self._augmentation = augmentation
        self._stores: dict[str, FrameStore] = {}

    def training(
        self, draws: Draws, random: np.random.Generator
    ) -> Iterator[tuple[Inputs, Tensor]]:
        """Each batch's inputs and labels."""
        for _, batch in self._read("train", draws):
            images, labels = augment(
                to_images(batch.frames), batch.labels, self._augmentation, random
            )
            yield images, labels.long()

    def validation(self, draws: Draws) -> Iterator[tuple[Inputs, Batch]]:
        for _, batch in self._read("val", draws):
            yield to_images(batch.frames), batch

    def _store(self, split: str) -> FrameStore:
        if split not in self._stores:
            context = self._context
            self._stores[split] = FrameStore(
                self._dataset, split, self._size, context.cache, context.heartbeat
            )
        return self._stores[split]

    def _read(self, split: str, draws: Draws) -> Iterator[tuple[Sequence[int], Batch]]:
        ahead, behind = tee(draws)
        for batch in self._store(split).batches(ahead, torch.device(self._context.device)):
            self._context.heartbeat()
            yield next(behind), batch


class FeatureBatches(FrameBatches):
    """Feeds a neck and a head with features, which are computed on construction if need be."""

    def __init__(
        self,
        dataset: Dataset,
        size: tuple[int, int],
        augmentation: Augmentation,
        context: Context,
        backbone: FrozenBackbone,
        precision: Precision,
    ) -> None:
        super().__init__(dataset, size, augmentation, context)
        self._dtype = precision.dtype
        needed = views(augmentation.flip)
        self._features = FeatureStore(
            backbone, dataset, self._store, needed, size, precision, context
        )

    def training(
        self, draws: Draws, random: np.random.Generator
    ) -> Iterator[tuple[Inputs, Tensor]]:
        for rows, batch in self._read("train", draws):
            flipped = (random.random(len(rows)) < self._augmentation.flip).tolist()
            labels = [
                each.flip(-1) if flip else each
                for each, flip in zip(batch.labels, flipped, strict=True)
            ]
            yield (
                self._features.read("train", rows, flipped, self._dtype),
                torch.stack(labels).long(),
            )

    def validation(self, draws: Draws) -> Iterator[tuple[Inputs, Batch]]:
        for rows, batch in self._read("val", draws):
            yield self._features.read("val", rows, [False] * len(rows), torch.float32), batch
