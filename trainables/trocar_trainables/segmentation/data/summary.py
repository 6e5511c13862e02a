"""What `trocar check` says about segmentation data."""

import numpy as np
from numpy.typing import NDArray

from trocar_trainables.pipeline import SPLITS, DataSummary, Table
from trocar_trainables.segmentation.data.dataset import Dataset
from trocar_trainables.segmentation.metrics.frame_scores import FRAME_METRICS, frame_metrics
from trocar_trainables.segmentation.metrics.iou import iou_metrics
from trocar_trainables.segmentation.training.samplers import PAPER_THRESHOLD, class_repeat_factors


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
