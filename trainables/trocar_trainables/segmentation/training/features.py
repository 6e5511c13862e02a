"""A frozen backbone's feature maps for every frame, computed once and shared by all trials."""

import functools
import json
import math
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from trocar_trainables.pipeline import Context
from trocar_trainables.segmentation.data.dataset import Dataset
from trocar_trainables.segmentation.data.frame_cache import FrameStore
from trocar_trainables.segmentation.models.backbones import Backbone, Layout, padded_size
from trocar_trainables.segmentation.models.frozen import FrozenBackbone
from trocar_trainables.segmentation.models.network import encode, to_images
from trocar_trainables.stages import stages
from trocar_trainables.training.precision import Precision

_FEATURES, _SHAPES = "features.fp16", "shapes.json"
_FORMAT = 1
_BATCH = 4
_FEWEST_FRAMES, _MOST_FILES = 16, 16
"""A view is divided into files, so that workers which need it together can share the work."""
_LARGEST = torch.finfo(torch.float16).max


@dataclass(frozen=True)
class View:
    """The frames of one split, as they are or flipped."""

    dataset: Dataset
    split: str
    flipped: bool

    @cached_property
    def images(self) -> list[str]:
        """Each frame's hash."""
        return [facts.image_hash for facts in self.dataset.facts(self.split)]

    @property
    def is_scored(self) -> bool:
        """Such features are computed in fp32, so that an export gives the recorded score."""
        return self.split == "val" and not self.flipped


def views(dataset: Dataset, flip: float) -> list[View]:
    """Those that a trial needs if it flips frames with this chance, the one it validates on last.

    A fold trains from the views of the data's own splits, which all folds and the search share.
    """
    flips = [flipped for flipped, chance in ((False, 1 - flip), (True, flip)) if chance]
    splits = ("train", "val") if dataset.unfolded else ("train",)
    training = [View(dataset.unfolded or dataset, split, f) for split in splits for f in flips]
    return [*training, View(dataset, "val", False)]


def bytes_per_frame(layout: Layout, size: tuple[int, int]) -> int:
    width, height = padded_size(size, layout.multiple)
    levels = zip(layout.channels, layout.strides, strict=True)
    return sum(2 * channels * (width // stride) * (height // stride) for channels, stride in levels)


class FeatureStore:
    """Files with a row for each frame, which holds all its maps in fp16."""

    def __init__(
        self,
        backbone: FrozenBackbone,
        needed: Sequence[View],
        size: tuple[int, int],
        precision: Precision,
        context: Context,
    ) -> None:
        self._device = device = torch.device(context.device)
        network = functools.cache(lambda: backbone.build().to(device))

        def build(view: View, rows: range, folder: Path) -> None:
            frames = FrameStore(view.dataset, view.split, size, context.cache, context.heartbeat)
            draws = (rows[i : i + _BATCH] for i in range(0, len(rows), _BATCH))
            try:
                with (folder / _FEATURES).open("wb") as file:
                    for batch in frames.batches(draws, device):
                        context.heartbeat()
                        maps = _encode(network(), batch.frames, view, precision)
                        file.write(torch.cat([m.flatten(1) for m in maps], 1).cpu().numpy().data)
            except OSError:
                (folder / _FEATURES).unlink(missing_ok=True)  # It would keep the disk full.
                raise
            (folder / _SHAPES).write_text(json.dumps([each.shape[1:] for each in maps]))

        def key(view: View, rows: range) -> list[object]:
            arithmetic = str(torch.float32 if view.is_scored else precision.dtype)
            images = view.images[rows.start : rows.stop]
            return [_FORMAT, backbone.identity, images, size, view.flipped, arithmetic]

        parts = [(view, rows) for view in needed for rows in _divide(len(view.images))]
        wanted = [(key(*part), functools.partial(build, *part)) for part in parts]
        folders = stages(context.cache, "features", wanted, context.heartbeat)
        self._shapes = json.loads((folders[0] / _SHAPES).read_bytes())
        self._lengths = [math.prod(shape) for shape in self._shapes]
        # Where two views hold a frame, the later one counts, which is the one for validation.
        self._rows: dict[tuple[str, bool], tuple[NDArray[np.float16], int]] = {}
        for (view, rows), folder in zip(parts, folders, strict=True):
            table = np.memmap(folder / _FEATURES, np.float16, "r").reshape(-1, sum(self._lengths))
            images = view.images[rows.start : rows.stop]
            self._rows |= {(image, view.flipped): (table, i) for i, image in enumerate(images)}

    def read(self, frames: Sequence[tuple[str, bool]], dtype: torch.dtype) -> list[Tensor]:
        """The maps of frames, given by hash and flip, each as N × channels × height × width."""
        shape, pinned = (len(frames), sum(self._lengths)), self._device.type == "cuda"
        host = torch.empty(shape, dtype=torch.float16, pin_memory=pinned)
        chosen = [table[row] for table, row in map(self._rows.__getitem__, frames)]
        np.stack(chosen, out=host.numpy())
        levels = host.to(self._device, non_blocking=True).split(self._lengths, dim=1)
        return [
            level.to(dtype).view(-1, *shape).permute(0, 3, 1, 2)
            for level, shape in zip(levels, self._shapes, strict=True)
        ]


def _divide(frames: int) -> list[range]:
    length = max(_FEWEST_FRAMES, _BATCH * math.ceil(frames / (_BATCH * _MOST_FILES)))
    return [range(frames)[start : start + length] for start in range(0, frames, length)]


@torch.no_grad()
def _encode(backbone: Backbone, frames: Tensor, view: View, precision: Precision) -> list[Tensor]:
    """Each map as N × height × width × channels, in fp16."""
    images = to_images(frames.flip(2) if view.flipped else frames)
    with nullcontext() if view.is_scored else precision.autocast():
        maps = encode(backbone, images)
    return [each.permute(0, 2, 3, 1).half().clamp(-_LARGEST, _LARGEST) for each in maps]
