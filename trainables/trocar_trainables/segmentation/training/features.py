"""A frozen backbone's feature maps for every frame, computed once and shared by all trials."""

import functools
import json
import math
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from trocar_trainables.common.precision import Precision
from trocar_trainables.pipeline import Context
from trocar_trainables.segmentation.data.dataset import Dataset
from trocar_trainables.segmentation.data.frame_cache import FrameStore
from trocar_trainables.segmentation.models.backbones import Backbone, Layout, padded_size
from trocar_trainables.segmentation.models.frozen import FrozenBackbone
from trocar_trainables.segmentation.models.network import encode, to_images
from trocar_trainables.stages import stages

View = tuple[str, bool]
"""A split, and whether its frames are flipped."""

_FEATURES, _SHAPES = "features.fp16", "shapes.json"
_BATCH = 4
_LARGEST = torch.finfo(torch.float16).max


def views(flip: float) -> list[View]:
    """Those that training needs, if it flips a frame with this chance."""
    training = [
        ("train", flipped) for flipped, chance in ((False, 1 - flip), (True, flip)) if chance
    ]
    return [*training, ("val", False)]


def bytes_per_frame(layout: Layout, size: tuple[int, int]) -> int:
    width, height = padded_size(size, layout.multiple)
    levels = zip(layout.channels, layout.strides, strict=True)
    return sum(2 * channels * (width // stride) * (height // stride) for channels, stride in levels)


class FeatureStore:
    """Each view is one file, with a row for each frame that holds all its maps in fp16.

    Validation features are computed in fp32, so that an export gives the score that was recorded.
    """

    def __init__(
        self,
        backbone: FrozenBackbone,
        dataset: Dataset,
        frames: Callable[[str], FrameStore],
        needed: Sequence[View],
        size: tuple[int, int],
        precision: Precision,
        context: Context,
    ) -> None:
        self._device = device = torch.device(context.device)
        network = functools.cache(lambda: backbone.build().to(device))

        def build(view: View, folder: Path) -> None:
            split, count = view[0], len(dataset.frames(view[0]))
            draws = (range(i, min(i + _BATCH, count)) for i in range(0, count, _BATCH))
            try:
                with (folder / _FEATURES).open("wb") as file:
                    for batch in frames(split).batches(draws, device):
                        context.heartbeat()
                        maps = _encode(network(), batch.frames, view, precision)
                        file.write(torch.cat([m.flatten(1) for m in maps], 1).cpu().numpy())
            except OSError:
                (folder / _FEATURES).unlink(missing_ok=True)  # It would keep the disk full.
                raise
            (folder / _SHAPES).write_text(json.dumps([each.shape[1:] for each in maps]))

        def key(split: str, flipped: bool) -> list[object]:
            images = [facts.image_hash for facts in dataset.facts(split)]
            arithmetic = str(precision.dtype if split == "train" else torch.float32)
            return [backbone.identity, images, size, flipped, arithmetic]

        wanted = [(key(*view), functools.partial(build, view)) for view in needed]
        folders = stages(context.cache, "features", wanted, context.heartbeat)
        self._shapes = json.loads((folders[0] / _SHAPES).read_bytes())
        self._lengths = [math.prod(shape) for shape in self._shapes]
        self._rows = {
            view: np.memmap(folder / _FEATURES, np.float16, "r").reshape(-1, sum(self._lengths))
            for view, folder in zip(needed, folders, strict=True)
        }

    def read(
        self, split: str, rows: Sequence[int], flipped: Sequence[bool], dtype: torch.dtype
    ) -> list[Tensor]:
        """The maps of these frames on the device, each N × channels × height × width."""
        shape, pinned = (len(rows), sum(self._lengths)), self._device.type == "cuda"
        host = torch.empty(shape, dtype=torch.float16, pin_memory=pinned)
        chosen = [self._rows[split, flip][row] for row, flip in zip(rows, flipped, strict=True)]
        np.stack(chosen, out=host.numpy())
        levels = host.to(self._device, non_blocking=True).split(self._lengths, dim=1)
        return [
            level.to(dtype).view(-1, *shape).permute(0, 3, 1, 2)
            for level, shape in zip(levels, self._shapes, strict=True)
        ]


@torch.no_grad()
def _encode(backbone: Backbone, frames: Tensor, view: View, precision: Precision) -> list[Tensor]:
    """Each map as N × height × width × channels, in fp16."""
    split, flipped = view
    images = to_images(frames.flip(2) if flipped else frames)
    with (
        precision.autocast()
        if split == "train"
        else torch.autocast(frames.device.type, enabled=False)
    ):
        maps = encode(backbone, images)
    return [each.permute(0, 2, 3, 1).half().clamp(-_LARGEST, _LARGEST) for each in maps]
