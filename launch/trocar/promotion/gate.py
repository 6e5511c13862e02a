"""Deciding whether a challenger is really better than the champion.

Frames of one video are not independent, so the unit of evidence is the video: a paired jackknife
over videos gives the standard error of the difference, and Student's t its interval.
"""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass

from scipy.special import stdtrit

from trocar.values import number
from trocar_trainables import Evaluation
from trocar_trainables.exports import ModelInfo

FEWEST_VIDEOS = 3


@dataclass(frozen=True)
class Verdict:
    passed: bool
    reason: str


@dataclass(frozen=True)
class Gate:
    confidence: float = 0.95
    """One-sided, that the challenger is better."""
    margin: float = 0.05
    """The most that a class's score may fall."""

    def judge(
        self, challenger: Evaluation, champion: Evaluation, metric: str, sign: int
    ) -> Verdict:
        """`sign` is 1 if more of the metric is better, and -1 if less is."""
        ours, theirs = (e.without_video.get(metric, {}) for e in (challenger, champion))
        videos = sorted(ours.keys() & theirs.keys())
        scores = (
            f"{metric} is {number(challenger.metrics[metric])} against the champion's "
            f"{number(champion.metrics[metric])}"
        )
        if len(videos) < FEWEST_VIDEOS:
            return Verdict(
                False,
                f"Cannot decide: {scores}, but under {FEWEST_VIDEOS} validation videos are too "
                "few to tell a gain from chance.",
            )
        gain = sign * (challenger.metrics[metric] - champion.metrics[metric])
        left_out = [sign * (ours[video] - theirs[video]) for video in videos]
        at_least = gain - jackknife_margin(left_out, self.confidence)
        evidence = (
            f"{scores}; over {len(videos)} videos, the gain is at least {at_least:+.4f} with "
            f"{100 * self.confidence:g}% confidence"
        )
        if not at_least > 0:
            return Verdict(False, f"Not shown to be better: {evidence}.")
        fallen = [
            f"{name} ({before:.3f} to {challenger.by_class[name]:.3f})"
            for name, before in champion.by_class.items()
            if before - challenger.by_class.get(name, before) > self.margin
        ]
        if fallen:
            return Verdict(
                False,
                f"Better overall ({evidence}), but these classes fall by more than "
                f"{self.margin:g}: {', '.join(fallen)}.",
            )
        classes = f", and no class falls by more than {self.margin:g}" * bool(champion.by_class)
        return Verdict(True, f"Better: {evidence}{classes}.")


def jackknife_margin(left_out: Sequence[float], quantile: float) -> float:
    """A t quantile times the standard error, from a statistic with each video left out in turn."""
    count = len(left_out)
    error = math.sqrt((count - 1) * statistics.pvariance(left_out))
    return float(stdtrit(count - 1, quantile)) * error


def interval(evaluation: Evaluation, metric: str) -> tuple[float, float] | None:
    """The metric's 95% interval over videos, if there are enough of them."""
    left_out = list(evaluation.without_video.get(metric, {}).values())
    if len(left_out) < FEWEST_VIDEOS:
        return None
    margin = jackknife_margin(left_out, 0.975)
    return evaluation.metrics[metric] - margin, evaluation.metrics[metric] + margin


def seen_in_training(model: ModelInfo, evaluation: Evaluation) -> list[str]:
    scored = {video for videos in evaluation.without_video.values() for video in videos}
    return sorted(scored & set(model.trained_videos))


def obstacle(challenger: ModelInfo, champion: ModelInfo, validation: Evaluation) -> Verdict | None:
    """Why a comparison on these validation videos would mean nothing, if so."""
    if challenger.classes != champion.classes:
        differing = ", ".join(sorted(set(challenger.classes) ^ set(champion.classes)))
        return Verdict(
            False, f"Cannot compare: the models' classes differ ({differing or 'in their order'})."
        )
    for role, model in (("champion", champion), ("challenger", challenger)):
        if seen := seen_in_training(model, validation):
            return Verdict(
                False,
                f"Cannot compare: the {role} was trained on validation videos ({', '.join(seen)}).",
            )
    return None
