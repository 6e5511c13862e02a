"""What `trocar check` says: a summary of the data, and what a trial will write to disk."""

from collections.abc import Iterable

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from trocar_trainables.hashing import digest
from trocar_trainables.pipeline import SPLITS, DataSummary, DiskUse, Table
from trocar_trainables.segmentation.data.dataset import Dataset
from trocar_trainables.segmentation.metrics.frame_scores import FRAME_METRICS, frame_metrics
from trocar_trainables.segmentation.metrics.iou import iou_metrics
from trocar_trainables.segmentation.models.assembly import build_network
from trocar_trainables.segmentation.models.network import Network
from trocar_trainables.segmentation.params import SegmentationParams
from trocar_trainables.segmentation.training.batches import cache_use
from trocar_trainables.segmentation.training.frozen import backbone_key, bytes_per_frame, views
from trocar_trainables.segmentation.training.samplers import PAPER_THRESHOLD, class_repeat_factors
from trocar_trainables.segmentation.training.trainer import freeze_and_scale

_TENSOR_OVERHEAD = 300
"""About the bytes that `torch.save` adds to each tensor."""


def summarize(dataset: Dataset) -> DataSummary:
    """Tables of the splits and classes, notes on oddities, and the totals for programs."""
    pixels = {split: dataset.pixels(split) for split in SPLITS if dataset.frames(split)}
    splits = Table(
        "Splits",
        ["split", "frames", "videos", "blank frames"],
        [
            [split, len(counts), len(dataset.videos(split)), _blanks(dataset, split)]
            for split, counts in pixels.items()
        ],
    )
    columns = {}
    notes = list(dataset.notes)
    for split, counts in pixels.items():
        columns[f"{split} frames %"] = (100 * (counts > 0).mean(axis=0)).round(1)
        columns[f"{split} pixels %"] = (100 * counts.sum(axis=0) / max(counts.sum(), 1)).round(2)
        if missing := [dataset.names[label] for label in np.flatnonzero(~counts.any(axis=0))]:
            notes.append(f"No {split} frame shows {', '.join(missing)}.")
    columns["repeat factor"] = class_repeat_factors(pixels["train"], PAPER_THRESHOLD).round(2)
    classes = Table(
        f"Classes (repeat factors at threshold {PAPER_THRESHOLD})",
        ["id", "class", *columns],
        [
            [each.id, each.name, *(float(column[label]) for column in columns.values())]
            for label, each in enumerate(dataset.classes)
        ],
    )
    if len({tuple(facts.size) for _, facts in dataset.samples}) > 1:
        width, height = dataset.commonest_size()
        notes.append(
            f"Frames differ in size. They are scaled to params.resolution, by default "
            f"{width}×{height}, and scored at their own size."
        )
    metrics = ["val/loss", *scorable_metrics(dataset)]
    figures = _figures(dataset, pixels)
    return DataSummary(dataset.fingerprint(), [splits, classes], notes, metrics, figures=figures)


def scorable_metrics(dataset: Dataset) -> list[str]:
    """The scores that the validation frames can give, given the classes that they show."""
    perfect = np.where(dataset.pixels("val").any(axis=0), 1.0, np.nan)
    by_frame = frame_metrics(np.tile(perfect, (len(FRAME_METRICS), 1)), dataset.names, "val")
    return [*iou_metrics(perfect, dataset.names, dataset.groups(), "val"), *by_frame]


def _figures(dataset: Dataset, pixels: dict[str, NDArray[np.int64]]) -> dict[str, object]:
    totals = np.sum([counts.sum(axis=0) for counts in pixels.values()], axis=0)
    return {
        "frames": len(dataset.samples),
        "videos": len({frame.video for frame, _ in dataset.samples}),
        "splits": {split: len(counts) for split, counts in pixels.items()},
        "classes": [
            {"id": each.id, "name": each.name, "pixels": int(total)}
            for each, total in zip(dataset.classes, totals, strict=True)
        ],
    }


def _blanks(dataset: Dataset, split: str) -> int:
    return sum(facts.blank for facts in dataset.facts(split))


def estimate_disk_use(
    params: SegmentationParams, dataset: Dataset, size: tuple[int, int]
) -> DiskUse:
    """Without training, and without the weights."""
    network, loss = _shapes_only(params, dataset, size)
    cache = cache_use(dataset, "train", size) | cache_use(dataset, "val", size)
    if params.is_frozen and network.backbone:
        # Checkpoints only link to the backbone's weights.
        key = digest(backbone_key(params, size))
        cache[f"backbone/{key}"] = _bytes(network.backbone.state_dict().values())
        frame = bytes_per_frame(network.layout, size)
        for view in views(dataset, params.augmentation.flip):
            cache[f"features/{key}-{view.split}-{view.flipped}"] = len(view.images) * frame
        network.backbone = None
    freeze_and_scale(network, params)
    weights = _bytes(network.state_dict().values()) * (2 if params.ema else 1)
    trained = [each for part in (network, loss) for each in part.parameters() if each.requires_grad]
    # SGD keeps a momentum for each weight. Adam keeps two moments, and a step for each tensor.
    optimizer = _bytes(trained)
    if params.optimizer.name != "sgd":
        optimizer = 2 * optimizer + _TENSOR_OVERHEAD * len(trained)
    return DiskUse(weights + _bytes(loss.state_dict().values()) + optimizer, cache)


def _shapes_only(
    params: SegmentationParams, dataset: Dataset, size: tuple[int, int]
) -> tuple[Network, nn.Module]:
    def build(device: str) -> tuple[Network, nn.Module]:
        with torch.device(device), torch.random.fork_rng(devices=[]):
            network = build_network(params, len(dataset.classes), size)
            return network, params.loss.create(dataset.class_pixels())

    try:
        return build("meta")  # Allocates nothing.
    except Exception:  # A constructor may need its tensors' values. A real fault is raised again.
        return build("cpu")


def _bytes(values: Iterable[object]) -> int:
    tensors = (each for each in values if isinstance(each, Tensor))
    return sum(each.nbytes + _TENSOR_OVERHEAD for each in tensors if not nn.parameter.is_lazy(each))
