"""What the network is fed: augmented frames, or the cached features of a frozen backbone."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import tee

import numpy as np
import torch
from torch import Tensor

from trocar_trainables.pipeline import Context
from trocar_trainables.segmentation.data.dataset import Dataset
from trocar_trainables.segmentation.data.frame_cache import Batch, FrameStore
from trocar_trainables.segmentation.models.frozen import FrozenBackbone
from trocar_trainables.segmentation.models.network import Inputs, to_images
from trocar_trainables.segmentation.training.augment import Augmentation, augment
from trocar_trainables.segmentation.training.features import FeatureStore, View, views
from trocar_trainables.training.precision import Precision

Draws = Iterable[Sequence[int]]
"""The frames of each batch, by their numbers within the split."""


class FrameBatches:
    """Feeds a whole network with images. A split is cached when it is first asked for."""

    def __init__(
        self, dataset: Dataset, size: tuple[int, int], augmentation: Augmentation, context: Context
    ) -> None:
        self._dataset, self._size, self._context = dataset, size, context
        self._augmentation = augmentation
        self._stores: dict[str, tuple[FrameStore, list[int]]] = {}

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

    def _open(self, split: str) -> tuple[FrameStore, list[int]]:
        """The store that holds a split's frames, and the row of each in it."""
        source = self._dataset
        if source.unfolded and split == "train":
            # All folds train from one store, which holds the videos of them all.
            videos = [*source.videos("train"), *source.videos("val")]
            source = source.unfolded.in_fold({"train": videos, "val": []})
        rows = {frame.image: row for row, frame in enumerate(source.frames(split))}
        store = FrameStore(source, split, self._size, self._context.cache, self._context.heartbeat)
        return store, [rows[frame.image] for frame in self._dataset.frames(split)]

    def _read(self, split: str, draws: Draws) -> Iterator[tuple[Sequence[int], Batch]]:
        if split not in self._stores:
            self._stores[split] = self._open(split)
        (store, rows), (ahead, behind) = self._stores[split], tee(draws)
        stored = ([rows[frame] for frame in draw] for draw in ahead)
        for batch in store.batches(stored, torch.device(self._context.device)):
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
        self._images = {split: View(dataset, split, False).images for split in ("train", "val")}
        needed = views(dataset, augmentation.flip)
        self._features = FeatureStore(backbone, needed, size, precision, context)

    def training(
        self, draws: Draws, random: np.random.Generator
    ) -> Iterator[tuple[Inputs, Tensor]]:
        for rows, batch in self._read("train", draws):
            flips = (random.random(len(rows)) < self._augmentation.flip).tolist()
            frames = [(self._images["train"][row], f) for row, f in zip(rows, flips, strict=True)]
            labels = [
                each.flip(-1) if f else each for each, f in zip(batch.labels, flips, strict=True)
            ]
            yield self._features.read(frames, self._dtype), torch.stack(labels).long()

    def validation(self, draws: Draws) -> Iterator[tuple[Inputs, Batch]]:
        for rows, batch in self._read("val", draws):
            frames = [(self._images["val"][row], False) for row in rows]
            yield self._features.read(frames, torch.float32), batch
