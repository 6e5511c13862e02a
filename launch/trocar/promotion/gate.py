"""Deciding whether a challenger is really better than the champion.

Frames of one video are not independent, so the sampling unit is the video: a paired jackknife
over videos gives the standard error of the difference, and Student's t its interval.
"""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass

from scipy.special import stdtrit

from trocar.text import number
from trocar_trainables import Evaluation

FEWEST_VIDEOS = 3

_RISK_EXPONENT = 1.5
"""The n-th challenger gets 1 / n^1.5 of the first one's risk. Summed over all n, that is 2.6."""
_CLASS_CONFIDENCE = 0.995
"""The one-sided confidence needed that a class has fallen. It is high, as classes are many."""
_MOST_CLASS_NOISE = 0.3
"""A larger fall of a class is never put down to noise, however few videos show the class."""


@dataclass(frozen=True)
class Verdict:
    """The gate's decision, and a sentence that explains it."""

    passed: bool
    reason: str


@dataclass(frozen=True)
class Gate:
    """The rule by which a challenger replaces the champion."""

    confidence: float = 0.95
    """The one-sided confidence needed that a champion's first challenger is better."""
    margin: float = 0.05
    """The most that a class's score may fall, unless noise explains it."""

    def judge(
        self,
        challenger: Evaluation,
        champion: Evaluation,
        metric: str,
        sign: int,
        attempt: int = 1,
    ) -> Verdict:
        """Compare two models' scores on the same test videos.

        Args:
            challenger: The new model's scores.
            champion: The champion's scores.
            metric: The name of the score that decides.
            sign: 1 if more of the metric is better, and -1 if less is.
            attempt: How many challengers the champion has met on these videos, this one included.
        """
        scores = (
            f"{metric} is {number(challenger.metrics[metric])} against the champion's "
            f"{number(champion.metrics[metric])}"
        )
        left_out = differences_without_video(challenger, champion, metric)
        if left_out is None:
            return Verdict(
                False,
                f"Cannot decide: {scores}, but it takes {FEWEST_VIDEOS} test videos with that "
                "score to tell a gain from chance.",
            )
        confidence = 1 - (1 - self.confidence) / attempt**_RISK_EXPONENT
        gain = sign * (challenger.metrics[metric] - champion.metrics[metric])
        at_least = gain - jackknife_margin(left_out, confidence)
        summary = (
            f"{scores}; over {len(left_out)} test videos, the gain is at least {at_least:+.4f} "
            f"with {100 * confidence:.4g}% confidence"
        )
        if not at_least > 0:
            return Verdict(False, f"Not shown to be better: {summary}.")
        limit = f"more than {self.margin:g} and than noise explains"
        if fallen := self.fallen_classes(challenger, champion):
            falls = ", ".join(
                f"{name} ({champion.by_class[name]:.3f} to {challenger.by_class[name]:.3f})"
                for name in fallen
            )
            return Verdict(
                False, f"Better overall ({summary}), but these classes fall by {limit}: {falls}."
            )
        classes = f", and no class falls by {limit}" * bool(champion.by_class)
        return Verdict(True, f"Better: {summary}{classes}.")

    def fallen_classes(self, challenger: Evaluation, champion: Evaluation) -> list[str]:
        """The classes whose score falls by more than the margin and than its noise."""
        return [
            name
            for name, before in champion.by_class.items()
            if (fall := before - challenger.by_class.get(name, before)) > self.margin
            and fall > _class_noise(challenger, champion, name)
        ]


def _class_noise(challenger: Evaluation, champion: Evaluation, name: str) -> float:
    """The largest fall that chance explains; 0 if the pipeline gives no way to tell."""
    metrics = (
        metric
        for metric in champion.without_video
        if metric.endswith(f"/{name}") and champion.metrics.get(metric) == champion.by_class[name]
    )
    if (metric := next(metrics, None)) is None:
        return 0
    left_out = differences_without_video(challenger, champion, metric)
    if left_out is None:
        return _MOST_CLASS_NOISE
    # A video without the class changes neither score when left out, so it is not counted.
    whole = challenger.metrics[metric] - champion.metrics[metric]
    showing = sum(not math.isclose(each, whole, abs_tol=1e-9) for each in left_out)
    return min(_MOST_CLASS_NOISE, jackknife_margin(left_out, _CLASS_CONFIDENCE, max(2, showing)))


def differences_without_video(
    challenger: Evaluation, champion: Evaluation, metric: str
) -> list[float] | None:
    """The models' difference with each video left out in turn.

    None if there are too few videos, or if the metric rests on one, without which it is undefined.
    """
    ours, theirs = (each.without_video.get(metric, {}) for each in (challenger, champion))
    found = [ours[video] - theirs[video] for video in sorted(ours.keys() & theirs.keys())]
    return found if len(found) >= FEWEST_VIDEOS and all(map(math.isfinite, found)) else None


def jackknife_margin(left_out: Sequence[float], quantile: float, videos: int = 0) -> float:
    """A t quantile times the standard error, from a statistic with each video left out in turn.

    `videos` sets the degrees of freedom, if only that many of the videos affect the statistic.
    """
    mean = statistics.fmean(left_out)
    variance = (len(left_out) - 1) * statistics.fmean((each - mean) ** 2 for each in left_out)
    return float(stdtrit((videos or len(left_out)) - 1, quantile)) * math.sqrt(variance)


def interval(evaluation: Evaluation, metric: str) -> tuple[float, float] | None:
    """The metric's 95% interval over videos, if there are enough of them."""
    left_out = list(evaluation.without_video.get(metric, {}).values())
    if len(left_out) < FEWEST_VIDEOS or not all(map(math.isfinite, left_out)):
        return None
    margin = jackknife_margin(left_out, 0.975)
    lowest, highest = evaluation.bounds.get(metric, (-math.inf, math.inf))
    value = evaluation.metrics[metric]
    return max(value - margin, lowest), min(value + margin, highest)
