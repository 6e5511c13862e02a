"""A pass over the validation frames: its scores, and its pictures for MLflow and the report."""

import json
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor, nn

from trocar_trainables.pipeline import Context
from trocar_trainables.progress import progress
from trocar_trainables.segmentation.data.dataset import Dataset
from trocar_trainables.segmentation.inference import overlays
from trocar_trainables.segmentation.inference.predictor import likeliest, scale_logits
from trocar_trainables.segmentation.metrics.frame_scores import (
    FRAME_METRICS,
    by_video,
    frame_metrics,
    mean_scores,
    score_frame,
)
from trocar_trainables.segmentation.metrics.iou import confusion_matrix, iou_metrics, scored_iou
from trocar_trainables.segmentation.training.batches import Batch

Segment = Callable[[Sequence[int]], Iterable[tuple[Batch, Tensor]]]
"""Gives the validation frames that have these numbers, in batches, each with its logits."""

_FRAMES_SHOWN = 3
_PANEL_WIDTH = 288
_GAP = 4


@dataclass(frozen=True)
class Validation:
    loss: float
    scores: dict[str, float]
    confusion: NDArray[np.int64]
    iou: NDArray[np.float64]
    frame_miou: NDArray[np.float64]
    """Over the classes that the frame's labels hold; NaN if they hold none."""


@torch.no_grad()
def validate(segment: Segment, loss: nn.Module, dataset: Dataset, context: Context) -> Validation:
    """The host waits for the device only at the end, unless Dice, NSD or HD95 is required."""
    asked = {name.split("/")[1] for name in context.required_metrics if name.startswith("val/")}
    asked &= FRAME_METRICS.keys()
    frames, names, tolerance = dataset.frames("val"), dataset.names, context.data.nsd_tolerance
    loss.eval()
    losses, frame_miou, frame_scores = [], [], []
    total = torch.zeros((), dtype=torch.int64)
    for batch, logits in progress(segment(range(len(frames))), "Validating on batches"):
        losses.append(loss(logits, batch.labels.long()) * len(logits))
        for each, truth in zip(logits, batch.truths, strict=True):
            predicted = likeliest(scale_logits(each, truth.shape))
            confusion = confusion_matrix(predicted, truth, len(each))
            total = confusion + total
            hits, labelled = confusion.diagonal(), confusion.sum(1)
            own_iou = hits / (confusion.sum(0) + labelled - hits)
            frame_miou.append(own_iou.where(labelled > 0, torch.nan).nanmean())
            if asked:
                pair = predicted.byte().cpu().numpy(), truth.cpu().numpy()
                frame_scores.append(score_frame(*pair, len(names), tolerance, asked != {"dice"}))
    counts = total.cpu().numpy()
    iou = scored_iou(counts, context.metrics_version)
    scores = iou_metrics(iou, names, dataset.groups(), "val")
    if asked:
        videos = by_video([frame.video for frame in frames], frame_scores)
        scores |= frame_metrics(mean_scores(videos.values()), names, "val")
    mean_loss = torch.stack(losses).sum().item() / len(frames)
    return Validation(
        mean_loss, scores, counts, iou, torch.stack(frame_miou).double().cpu().numpy()
    )


def write_illustrations(
    directory: Path, dataset: Dataset, validation: Validation, segment: Segment
) -> None:
    frames, facts, scores = dataset.frames("val"), dataset.facts("val"), validation.frame_miou
    labelled = [row for row in range(len(frames)) if any(facts[row].pixels)]
    # Blank frames would always be the worst, and show nothing about the model.
    rows = [row for row in labelled if not facts[row].blank] or labelled
    ranked = sorted(rows, key=lambda row: scores[row])
    sheets = {
        "overlays": rows[:: max(len(rows) // _FRAMES_SHOWN, 1)][:_FRAMES_SHOWN],
        "best_frames": ranked[::-1][:_FRAMES_SHOWN],
        "worst_frames": ranked[:_FRAMES_SHOWN],
    }
    shown = sorted({row for sheet in sheets.values() for row in sheet})
    colors = overlays.class_colors(dataset.classes)
    strips = {
        row: _strip(frame, truth, each, colors, f"{frames[row].image.name}, mIoU {scores[row]:.2f}")
        for batch, logits in segment(shown)
        for row, frame, truth, each in zip(
            batch.rows, batch.frames, batch.truths, logits, strict=True
        )
    }
    key = overlays.legend(dataset.names, colors, strips[shown[0]].width)
    for name, sheet in sheets.items():
        picture = overlays.stack([*(strips[row] for row in sheet), key])
        picture.save(directory / f"{name}.png", compress_level=1)

    pixels = dataset.pixels("train").sum(axis=0)
    details = {
        "classes": dataset.names,
        "frequency": (pixels / pixels.sum()).tolist(),
        "iou": [None if np.isnan(each) else each for each in validation.iou],
        "confusion": validation.confusion.tolist(),
    }
    (directory / "details.json").write_text(json.dumps(details))


def _strip(
    frame: Tensor, truth: Tensor, logits: Tensor, colors: list[str], title: str
) -> Image.Image:
    """The frame as the network saw it, its truth and its prediction, side by side."""
    size = (_PANEL_WIDTH, max(round(_PANEL_WIDTH * truth.shape[0] / truth.shape[1]), 1))
    image = Image.fromarray(frame.cpu().numpy()).resize(size, Image.Resampling.BILINEAR)
    true = Image.fromarray(truth.cpu().numpy()).resize(size, Image.Resampling.NEAREST)
    predicted = likeliest(scale_logits(logits, size[::-1])).byte().cpu().numpy()
    panels = (
        (title, image),
        ("truth", overlays.overlay(image, np.asarray(true), colors)),
        ("prediction", overlays.overlay(image, predicted, colors)),
    )
    captioned = [overlays.stack([overlays.caption(text, size[0]), each]) for text, each in panels]
    return overlays.side_by_side(captioned, _GAP)
