"""How often the promotion gate lets a challenger through, in a seeded simulation.

A model's score is the mean over frames. On a frame, the challenger differs from the champion by its
true gain, plus an effect of the video (standard deviation 0.02), plus one of the frame (0.05). Each
of 17 classes differs by as much, plus an effect of its own in each video. Five are rare.
"""

import argparse
import json
from dataclasses import dataclass

import numpy as np

from trocar.promotion.gate import Gate
from trocar_trainables import Evaluation

VIDEO_SD, FRAME_SD, FRAMES = 0.02, 0.05, (30, 120)
CLASS_SD = np.array([0.03] * 12 + [0.15] * 5)
SHOWN = np.array([1.0] * 12 + [0.4] * 5)
"""The chance that a video shows each class."""
FALL = 0.15

CASES = ("equal", "best_of_50", "any_of_10", "better")
GUARD_CASES = ("better_refused", "better_refused_by_margin_alone", "fallen_class_refused")


def evaluation(scores, frames, classes=(), shown=()):
    """From each video's mean score and frames, and each class's scores and presence by video."""
    found = Evaluation({})
    rows = [("score", scores, frames)]
    rows += [(f"iou/{i}", row, frames * shown[i]) for i, row in enumerate(classes) if any(shown[i])]
    for metric, values, weights in rows:
        total = values @ weights
        with np.errstate(invalid="ignore"):
            without = (total - values * weights) / (weights.sum() - weights)
        found.metrics[metric] = float(total / weights.sum())
        found.without_video[metric] = {str(i): float(value) for i, value in enumerate(without)}
        if metric != "score":
            found.by_class[metric.removeprefix("iou/")] = found.metrics[metric]
    return found


@dataclass
class Split:
    """Videos, and how 50 equally good models happen to do on each."""

    rng: np.random.Generator
    videos: int

    def __post_init__(self):
        self.frames = self.rng.integers(*FRAMES, size=self.videos)
        self.shown = self.rng.random((len(SHOWN), self.videos)) < SHOWN[:, None]
        self.champion = self.rng.normal(0.7, 0.1, self.videos)
        shape = (50, self.videos)
        self.differences = self.rng.normal(
            0, np.sqrt(VIDEO_SD**2 + FRAME_SD**2 / self.frames), shape
        )

    def pair(self, model, gain=0.0, fall=0.0):
        """A challenger's scores and the champion's. `fall` lowers the first class."""
        ours = self.champion + self.differences[model] + gain
        classes = ours + self.rng.normal(0, CLASS_SD[:, None], self.shown.shape)
        classes[0] -= fall
        theirs = np.broadcast_to(self.champion, self.shown.shape)
        return (
            evaluation(ours, self.frames, classes, self.shown),
            evaluation(self.champion, self.frames, theirs, self.shown),
        )


def happens(case, rng, videos):
    test, gate = Split(rng, videos), Gate()
    if case == "any_of_10":
        return any(gate.judge(*test.pair(n), "score", 1, n + 1).passed for n in range(10))
    if case == "best_of_50":
        validation = Split(rng, videos)
        winner = (validation.differences @ validation.frames).argmax()
        return gate.judge(*test.pair(winner), "score", 1).passed
    if case in CASES:
        return gate.judge(*test.pair(0, VIDEO_SD * (case == "better")), "score", 1).passed
    ours, theirs = test.pair(0, VIDEO_SD, (VIDEO_SD + FALL) * (case == "fallen_class_refused"))
    if case == "better_refused_by_margin_alone":
        return any(theirs.by_class[c] - score > gate.margin for c, score in ours.by_class.items())
    return bool(gate.fallen_classes(ours, theirs))


def rate(case, videos, runs=10_000, seed=0):
    rng = np.random.default_rng(seed)
    return sum(happens(case, rng, videos) for _ in range(runs)) / runs


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=10_000)
    parser.add_argument("--seed", type=int, default=0)
    given = parser.parse_args()
    rates = {
        f"{n} videos": {c: rate(c, n, given.runs, given.seed) for c in (*CASES, *GUARD_CASES)}
        for n in (3, 10)
    }
    print(json.dumps(rates, indent=2))
