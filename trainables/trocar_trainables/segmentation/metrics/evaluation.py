"""Scoring an export on a split."""

import math
from collections import defaultdict
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray

from trocar_trainables.errors import InputError
from trocar_trainables.exports import ModelInfo, load_predictor
from trocar_trainables.pipeline import Context, Evaluation, Split
from trocar_trainables.segmentation.data.dataset import load_dataset
from trocar_trainables.segmentation.metrics.iou import confusion_matrix, iou_metrics, scored_iou


def evaluate_export(export: Path, context: Context, split: Split) -> Evaluation | None:
    dataset = load_dataset(context.data, context.cache, context.heartbeat)
    frames = [frame for frame in dataset.frames(split) if frame.video not in context.left_out]
    if not frames:
        return None
    names, known = dataset.names, ModelInfo.read(export).classes
    if unshared := sorted(set(names) ^ set(known)):
        raise InputError(
            f"the model and the data have different classes: only one of them has "
            f"{', '.join(map(repr, unshared))}. Use data with the model's classes."
        )
    predictor = load_predictor(export)
    predictor.move_to(context.device)
    # Classes are matched by name, since another data set may number them differently.
    relabel = torch.tensor([names.index(name) for name in known], device=context.device)
    by_video = {frame.video: np.zeros((len(names), len(names)), np.int64) for frame in frames}
    for frame in frames:
        context.heartbeat()
        predicted = relabel[predictor.segment(dataset.read_frame(frame))]
        truth = torch.from_numpy(dataset.read_mask(frame)).to(context.device)
        by_video[frame.video] += confusion_matrix(predicted, truth, len(names)).cpu().numpy()

    total, groups = np.sum(list(by_video.values()), axis=0), dataset.groups()

    def score(confusion: NDArray[np.int64]) -> dict[str, float]:
        return iou_metrics(scored_iou(confusion, context.metrics_version), names, groups, split)

    metrics = score(total)
    without_video: dict[str, dict[str, float]] = defaultdict(dict)
    for video, confusion in by_video.items():
        rest = score(total - confusion)
        for metric in metrics:
            # Without the only video that labels a class, that class has no score.
            without_video[metric][video] = rest.get(metric, math.nan)
    by_class = {name: metrics[key] for name in names if (key := f"{split}/iou/{name}") in metrics}
    digests = {video: each for video, each in dataset.digests(split).items() if video in by_video}
    return Evaluation(metrics, dict(without_video), by_class, digests)
