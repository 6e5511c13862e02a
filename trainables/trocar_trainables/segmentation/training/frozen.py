"""A frozen backbone and its feature maps for every frame, as stages that all trials share."""

import functools
import json
import math
from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from safetensors.torch import load_file, save
from torch import Tensor

from trocar_trainables.errors import InputError
from trocar_trainables.hashing import digest, hash_file, hash_files
from trocar_trainables.pipeline import Context
from trocar_trainables.segmentation.data.dataset import Dataset
from trocar_trainables.segmentation.models.assembly import (
    build_backbone,
    load_backbone,
    normalization_of,
    preferred_stride,
)
from trocar_trainables.segmentation.models.backbones import Backbone, Layout, padded_size
from trocar_trainables.segmentation.models.network import Inputs, encode, to_images
from trocar_trainables.segmentation.params import SegmentationParams
from trocar_trainables.segmentation.training.augment import Augmentation
from trocar_trainables.segmentation.training.batches import Batch, Draws, FrameBatches, FrameStore
from trocar_trainables.stages import stage, stages
from trocar_trainables.storage.files import link_files
from trocar_trainables.training.precision import Precision
from trocar_trainables.training.seeds import seed_everything

_WEIGHTS, _FACTS = "weights.safetensors", "backbone.json"
_FEATURES, _SHAPES = "features.fp16", "shapes.json"
_FORMAT = 1
_BATCH = 4
_FEWEST_FRAMES, _MOST_FILES = 16, 16
"""A view is divided into files, so that workers which need it together can share the work."""
_LARGEST = torch.finfo(torch.float16).max


class FrozenBackbone:
    """A folder with a backbone's weights. The network itself is built only on request."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        facts = json.loads((folder / _FACTS).read_bytes())
        self.layout = Layout(**facts["layout"])
        self.identity = digest(facts)
        """Equal for backbones that give equal features."""

    @staticmethod
    def shared(
        params: SegmentationParams, size: tuple[int, int], context: Context
    ) -> "FrozenBackbone":
        def build(folder: Path) -> None:
            seed_everything(0, "frozen backbone")  # With `weights: none`, they stay random.
            backbone = build_backbone(params, size)
            load_backbone(backbone, params)
            state = {name: each.contiguous() for name, each in backbone.state_dict().items()}
            (folder / _WEIGHTS).write_bytes(save(state))
            facts = {"layout": asdict(backbone.layout), "weights": hash_file(folder / _WEIGHTS)}
            (folder / _FACTS).write_text(json.dumps(facts))

        key = backbone_key(params, size)
        if isinstance(params.weights, Path):
            key["weights"] = hash_files(_files(params.weights), context.cache)
        return FrozenBackbone(stage(context.cache, "backbone", key, build, context.heartbeat))

    @staticmethod
    def restored(kept: Path, context: Context) -> "FrozenBackbone":
        """From a checkpoint. The cache links to its files, since checkpoints do not last."""
        key = ["restored", FrozenBackbone(kept).identity]
        return FrozenBackbone(
            stage(context.cache, "backbone", key, lambda new: link_files(kept, new))
        )

    def keep(self, folder: Path) -> None:
        """Put the weights into a checkpoint, which then needs neither the cache nor a download."""
        link_files(self._folder, folder)

    def build(self) -> Backbone:
        backbone = Backbone(self.layout.name, self.layout.options, self.layout.multiple)
        backbone.load_state_dict(load_file(self._folder / _WEIGHTS))
        return backbone.eval().requires_grad_(False)


def backbone_key(params: SegmentationParams, size: tuple[int, int]) -> dict[str, Any]:
    """Everything that shapes a frozen backbone's features."""
    key = params.model_dump(mode="json", include={"backbone", "weights", "output_stride", "pad_to"})
    normalization = normalization_of(params)
    return key | {
        "normalization": normalization and normalization.model_dump(),
        "format": 1,
        "size": size,
        "neck": bool(params.neck),
        "stride": preferred_stride(params),
    }


def _files(weights: Path) -> list[Path]:
    if not weights.exists():
        raise InputError(f"{weights}: no such file. Set `weights` to imagenet, none or a file.")
    found = sorted(weights.rglob("*")) if weights.is_dir() else [weights]
    return [path for path in found if path.is_file() and path.suffix != ".pyc"]


@dataclass(frozen=True)
class View:
    """The frames of one split, as they are or flipped."""

    dataset: Dataset
    split: str
    flipped: bool

    @functools.cached_property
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


class FeatureBatches(FrameBatches):
    """Feeds a neck and a head with features, which are computed on construction if need be.

    They lie in files with a row for each frame, which holds all its maps in fp16.
    """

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
        self._images = {split: View(dataset, split, False).images for split in ("train", "val")}
        self._device = device = torch.device(context.device)
        self._dtype = precision.dtype
        network = functools.cache(lambda: backbone.build().to(device))

        def build(view: View, rows: range, folder: Path) -> None:
            frames = FrameStore(view.dataset, view.split, size, context)
            try:
                with (folder / _FEATURES).open("wb") as file:
                    for batch in frames.in_order(rows, _BATCH):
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

        needed = views(dataset, augmentation.flip)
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

    def training(
        self, draws: Draws, random: np.random.Generator
    ) -> Iterator[tuple[Inputs, Tensor]]:
        for batch in self._store("train").batches(draws):
            flips = (random.random(len(batch.rows)) < self._augmentation.flip).tolist()
            images = [self._images["train"][row] for row in batch.rows]
            labels = [
                each.flip(-1) if f else each for each, f in zip(batch.labels, flips, strict=True)
            ]
            maps = self._read(list(zip(images, flips, strict=True)), self._dtype)
            yield maps, torch.stack(labels).long()

    def validation(self, rows: Sequence[int], batch_size: int) -> Iterator[tuple[Inputs, Batch]]:
        for batch in self._store("val").in_order(rows, batch_size):
            frames = [(self._images["val"][row], False) for row in batch.rows]
            yield self._read(frames, torch.float32), batch

    def _read(self, frames: Sequence[tuple[str, bool]], dtype: torch.dtype) -> list[Tensor]:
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
