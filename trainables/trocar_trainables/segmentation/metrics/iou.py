"""Confusion matrices, and the IoU scores that follow from them."""

from collections.abc import Mapping, Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

_LANES = 128


def histogram(values: Tensor, size: int) -> Tensor:
    """How often each whole number below `size` occurs. `bincount` would wait for a GPU.

    Most pixels fall into a few bins, and a GPU's additions to one address happen one at a time. So
    there each bin has a row of counters, neighbouring pixels use neighbouring counters, and a
    reduction then sums each row.
    """
    lanes = max(1, min(_LANES, values.numel() // size)) if values.is_cuda else 1
    if lanes > 1:
        lane = torch.arange(values.shape[-1], dtype=values.dtype, device=values.device) % lanes
        values = lane.add(values, alpha=lanes)
    places = values.flatten()
    ones = places.new_ones(1).expand_as(places)
    return places.new_zeros(size * lanes).index_add_(0, places, ones).view(size, lanes).sum(1)


def confusion_matrix(predicted: Tensor, truth: Tensor, classes: int) -> Tensor:
    """Pixel counts, true class × predicted class, without ignored pixels."""
    # Ignored pixels fall into an extra row.
    cells = truth.clamp_max(classes).long() * classes + predicted
    counts = histogram(cells, (classes + 1) * classes)
    return counts.view(classes + 1, classes)[:classes]


def class_iou(confusion: NDArray[np.int64]) -> NDArray[np.float64]:
    """TP / (TP + FP + FN); NaN for a class that is neither labelled nor predicted."""
    hits = confusion.diagonal()
    union = confusion.sum(axis=0) + confusion.sum(axis=1) - hits
    iou: NDArray[np.float64] = np.where(union > 0, hits / union.clip(min=1), np.nan)
    return iou


def scored_iou(confusion: NDArray[np.int64], version: int | None) -> NDArray[np.float64]:
    """Each class's IoU; NaN for one that is not labelled, so that all models get the same classes.

    `version` is `Context.metrics_version`. Version 1 scored 0 for a class that was only predicted.
    """
    iou = class_iou(confusion)
    return iou if version == 1 else np.where(confusion.any(axis=1), iou, np.nan)


def iou_metrics(
    iou: NDArray[np.float64], names: Sequence[str], groups: Mapping[str, Sequence[int]], split: str
) -> dict[str, float]:
    """Overall, by group and by class, without the classes whose IoU is NaN."""
    members: dict[str, Sequence[int]] = {"miou": range(len(names))}
    members |= {f"miou/{group}": labels for group, labels in groups.items()}
    members |= {f"iou/{name}": [label] for label, name in enumerate(names)}
    return {
        f"{split}/{metric}": float(np.mean(scored))
        for metric, labels in members.items()
        if (scored := [iou[label] for label in labels if not np.isnan(iou[label])])
    }
