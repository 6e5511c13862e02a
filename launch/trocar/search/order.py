"""Putting trials in order, by one objective or by several."""

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Indices = NDArray[np.intp]
Mask = NDArray[np.bool_]


def quantiles(values: Floats) -> Floats:
    """Ranks between 0 and 1. Equal values share theirs."""
    ordered = np.sort(values)
    below, up_to = ordered.searchsorted(values, "left"), ordered.searchsorted(values, "right")
    return (below + up_to) / (2 * len(values))


def best_first(merits: Floats) -> Indices:
    """The order of [trials, merit]. Of equals the older comes first, so a tie displaces nobody.

    With several objectives, the fewer trials beat one on all of them, the earlier it comes.
    """
    keys = list(-merits.T)
    if len(keys) > 2 and len(merits):
        beaten = _beaten_by(merits)
        front = np.flatnonzero(beaten == 0)
        spread = np.zeros(len(merits))
        spread[front] = _spread(merits[front, 1:])
        keys[1:1] = [beaten, spread]
    return np.lexsort(keys[::-1])


def _beaten_by(merits: Floats) -> Indices:
    """For each trial, how many others are as good in every column and better in one."""
    as_good = np.ones((len(merits), len(merits)), dtype=bool)
    for column in merits.T.copy():
        as_good &= column[:, None] >= column
    counts: Indices = np.count_nonzero(as_good & ~as_good.T, axis=0)
    return counts


def _spread(front: Floats) -> Floats:
    """Each point's place in an order that covers a Pareto front evenly.

    The best on the main objective is first. Each next is the farthest from all before it.
    """
    points = np.column_stack([quantiles(gain) for gain in front.T])
    turns, gaps = np.zeros(len(front)), np.full(len(front), np.inf)
    taken = points[:, 0].argmax()
    for turn in range(len(front)):
        turns[taken] = turn
        gaps = np.minimum(gaps, ((points - points[taken]) ** 2).sum(axis=1))
        gaps[taken] = -1
        taken = gaps.argmax()
    return turns
