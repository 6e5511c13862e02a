"""Dice, normalised surface distance (NSD) and HD95, following Metrics Reloaded.

As Maier-Hein et al. (2024) advise, a class is scored in each frame, then averaged over a video's
frames, then over videos. Outlines and distances are defined as in MONAI.

- Ignored pixels are removed from the prediction as well as from the labels.
- A frame whose labels lack a class gives it no score, so all models are averaged over the same
  frames. A false detection there lowers the score of the class that those pixels belong to.
- A labelled class that is not predicted at all gets Dice 0, NSD 0, and an HD95 of the
  frame's diagonal.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

import numpy as np
import scipy
from numpy.typing import NDArray

from trocar_trainables.segmentation.data.listing import IGNORED

FRAME_METRICS = {"dice": "max", "nsd": "max", "hd95": "min"}
DEFAULT_TOLERANCE = 13 / math.hypot(960, 540)
"""Of the frame's diagonal. The ROBUST-MIS challenge allowed 13 pixels on frames of 960×540."""

Labels = NDArray[np.uint8]
Scores = NDArray[np.float64]
"""`FRAME_METRICS` × classes, with NaN where there is no score."""


def tolerance_at(shape: Sequence[int], given: float | None) -> float:
    """NSD's tolerance in pixels, for a frame of this shape."""
    return DEFAULT_TOLERANCE * math.hypot(*shape) if given is None else given


def score_frame(
    predicted: Labels, truth: Labels, classes: int, tolerance: float | None, outlines: bool = True
) -> Scores:
    """Without `outlines`, only Dice is computed."""
    predicted = np.where(truth == IGNORED, IGNORED, predicted)
    labelled, claimed, hits = (
        np.bincount(pixels.ravel(), minlength=classes)[:classes]
        for pixels in (truth, predicted, truth[truth == predicted])
    )
    scores = np.full((len(FRAME_METRICS), classes), np.nan)
    shown = np.flatnonzero(labelled)
    scores[0, shown] = 2 * hits[shown] / (labelled + claimed)[shown]
    if outlines:
        (ours, our_labels), (theirs, their_labels) = _outlines(predicted), _outlines(truth)
        limit = tolerance_at(truth.shape, tolerance)
        for label in shown:
            scores[1:, label] = (
                _compare(ours[our_labels == label], theirs[their_labels == label], limit)
                if claimed[label]
                else (0, math.hypot(*truth.shape))
            )
    return scores


def _outlines(labels: Labels) -> tuple[NDArray[np.intp], Labels]:
    """The places and labels of the pixels that touch another label or the frame's edge."""
    around = np.pad(labels, 1, constant_values=IGNORED)
    neighbours = around[:-2, 1:-1], around[2:, 1:-1], around[1:-1, :-2], around[1:-1, 2:]
    outer = np.any([labels != each for each in neighbours], axis=0)
    return np.argwhere(outer), labels[outer]


def _compare(ours: NDArray[np.intp], theirs: NDArray[np.intp], limit: float) -> tuple[float, float]:
    """The NSD and the HD95 of two outlines."""
    tree = scipy.spatial.KDTree
    distances = tree(theirs).query(ours)[0], tree(ours).query(theirs)[0]
    within = float(np.mean(np.concatenate(distances) <= limit))
    return within, float(max(np.percentile(each, 95) for each in distances))


def mean_scores(scores: Iterable[Scores]) -> Scores:
    """The mean of each entry over those that have it."""
    stacked = np.array(list(scores))
    counts = np.isfinite(stacked).sum(axis=0)
    means: Scores = np.where(counts, np.nansum(stacked, axis=0) / counts.clip(min=1), np.nan)
    return means


def by_video(videos: Sequence[str], frames: Iterable[Scores]) -> dict[str, Scores]:
    """Each video's mean, given each frame's video and scores."""
    found = defaultdict(list)
    for video, scores in zip(videos, frames, strict=True):
        found[video].append(scores)
    return {video: mean_scores(own) for video, own in found.items()}


def frame_metrics(scores: Scores, names: Sequence[str], split: str) -> Mapping[str, float]:
    """Each metric's mean over classes, and its value for each class that has one."""
    metrics = {}
    for metric, row in zip(FRAME_METRICS, scores, strict=True):
        own = {name: float(x) for name, x in zip(names, row, strict=True) if not np.isnan(x)}
        if own:
            metrics[f"{split}/{metric}"] = float(np.mean(list(own.values())))
            metrics |= {f"{split}/{metric}/{name}": value for name, value in own.items()}
    return metrics
