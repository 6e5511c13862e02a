"""Scoring an export on a split, or on all of a data set."""

import math
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray

from trocar_trainables.errors import InputError
from trocar_trainables.exports import ModelInfo, load_predictor
from trocar_trainables.pipeline import Context, Evaluation, Row, Split, Table
from trocar_trainables.progress import progress
from trocar_trainables.segmentation.data.dataset import Dataset, load_dataset
from trocar_trainables.segmentation.data.listing import folded
from trocar_trainables.segmentation.metrics.frame_scores import (
    FRAME_METRICS,
    Scores,
    by_video,
    frame_metrics,
    mean_scores,
    score_frame,
    tolerance_at,
)
from trocar_trainables.segmentation.metrics.iou import confusion_matrix, iou_metrics, scored_iou
from trocar_trainables.wording import suggest

_TITLES = {"iou": "IoU", "dice": "Dice", "nsd": "NSD", "hd95": "HD95"}


def evaluate_export(export: Path, context: Context, split: Split) -> Evaluation | None:
    dataset = load_dataset(context.data, context.cache, context.heartbeat, for_training=False)
    dataset = dataset.as_one_split() if split == "all" else dataset.in_fold(context.fold)
    frames = [frame for frame in dataset.frames(split) if frame.video not in context.left_out]
    if not frames:
        return None
    names, labels = _match_classes(dataset, ModelInfo.read(export).classes)
    relabel = torch.tensor(labels, device=context.device)
    predictor = load_predictor(export)
    predictor.move_to(context.device)
    groups, tolerance = dataset.groups(), context.data.nsd_tolerance

    def metrics_of(confusion: NDArray[np.int64], scores: Scores) -> dict[str, float]:
        iou = scored_iou(confusion, context.metrics_version)
        return {**iou_metrics(iou, names, groups, split), **frame_metrics(scores, names, split)}

    confusions = {frame.video: np.zeros((len(names), len(names)), np.int64) for frame in frames}
    frame_scores, by_frame = [], list[Row]()
    for frame in progress(frames, f"Scoring {split} frames"):
        context.heartbeat()
        predicted = relabel[predictor.segment(dataset.read_frame(frame))].cpu()
        truth = dataset.read_mask(frame)
        confusion = confusion_matrix(predicted, torch.tensor(truth), len(names)).numpy()
        confusions[frame.video] += confusion
        frame_scores.append(score_frame(predicted.byte().numpy(), truth, len(names), tolerance))
        place = {"video": frame.video, "frame": frame.image.name}
        by_frame.append(place | metrics_of(confusion, frame_scores[-1]))

    videos = by_video([frame.video for frame in frames], frame_scores)
    total = np.sum(list(confusions.values()), axis=0)
    metrics = metrics_of(total, mean_scores(videos.values()))
    without_video: dict[str, dict[str, float]] = defaultdict(dict)
    for video, scores in _means_without_each(videos):
        rest = metrics_of(total - confusions[video], scores)
        for metric in metrics:
            # Without the only video that labels a class, that class has no score.
            without_video[metric][video] = rest.get(metric, math.nan)
    shape = dataset.facts(split)[0].size
    return Evaluation(
        metrics,
        dict(without_video),
        {name: metrics[key] for name in names if (key := f"{split}/iou/{name}") in metrics},
        {video: each for video, each in dataset.digests(split).items() if video in videos},
        class_score="IoU",
        bounds={name: (0, math.inf if name.split("/")[1] == "hd95" else 1) for name in metrics},
        by_video={video: metrics_of(confusions[video], videos[video]) for video in videos},
        by_frame=by_frame,
        tables=[_class_table(metrics, names, split)],
        notes=[
            f"NSD allows {tolerance_at(shape, tolerance):.3g} pixels on frames of "
            f"{shape[0]}×{shape[1]}. HD95 is in pixels.",
            *(
                f"The data has no class {name!r}, so predicting it counts as an error."
                for name in names[len(dataset.names) :]
            ),
        ],
    )


def _match_classes(dataset: Dataset, known: list[str]) -> tuple[list[str], list[int]]:
    """The data's class names and then the model's others, and each model class's place in them."""
    spelling = {folded(name): name for name in dataset.names}
    matched = [
        name if name in dataset.names else spelling.get(folded(name), name) for name in known
    ]
    if unknown := [each for each in dataset.classes if each.name not in matched]:
        raise InputError(
            *(
                f"the model has no class {each.name!r}: {suggest(each.name, known)} Rename it in "
                f"the data, or add {each.id} to data.ignore to leave its pixels out."
                for each in unknown
            )
        )
    names = list(dict.fromkeys([*dataset.names, *matched]))
    return names, [names.index(name) for name in matched]


def _means_without_each(videos: dict[str, Scores]) -> Iterator[tuple[str, Scores]]:
    stacked = np.array(list(videos.values()))
    total, count = np.nansum(stacked, axis=0), np.isfinite(stacked).sum(axis=0)
    for video, own in videos.items():
        left = count - np.isfinite(own)
        yield video, np.where(left, (total - np.nan_to_num(own)) / left.clip(min=1), np.nan)


def _class_table(metrics: dict[str, float], names: list[str], split: str) -> Table:
    kinds = ["iou", *FRAME_METRICS]
    rows: list[list[str | float]] = [
        [name, *(metrics[f"{split}/{kind}/{name}"] for kind in kinds)]
        for name in names
        if f"{split}/dice/{name}" in metrics
    ]
    return Table("By class", ["class", *(_TITLES[kind] for kind in kinds)], rows)
