"""Scoring probabilities against observed frequencies (Ashukha et al. 2020), and fitting them."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.optimize import minimize
from scipy.special import expit, logit

CALIBRATION_SCORES = ("ece", "sce", "tace", "brier")

Floats = NDArray[np.float64]

_BINS = 15
_TACE_THRESHOLD = 1e-3


def bin_totals(confidence: Floats, hit: NDArray[np.bool_]) -> tuple[Floats, Floats, Floats]:
    """The count, summed confidence and hits of each equal-width, right-closed bin."""
    bins = np.digitize(confidence, np.linspace(0, 1, _BINS + 1)[1:-1], right=True)
    count, claimed, hits = (
        np.bincount(bins, weights, _BINS).astype(np.float64) for weights in (None, confidence, hit)
    )
    return count, claimed, hits


def _equal_width_gap(confidence: Floats, hit: NDArray[np.bool_]) -> float:
    _, claimed, hits = bin_totals(confidence, hit)
    return float(np.abs(claimed - hits).sum() / len(hit))


def _equal_count_gap(confidence: Floats, hit: NDArray[np.bool_]) -> float:
    kept = np.flatnonzero(confidence > _TACE_THRESHOLD)
    excess = (confidence - hit)[kept[np.argsort(confidence[kept], kind="stable")]]
    bins = np.split(excess, len(kept) // _BINS * np.arange(1, _BINS))
    return float(sum(abs(part.sum()) for part in bins) / len(hit))


def score_calibration(probabilities: Floats, labels: NDArray[np.int64]) -> dict[str, float]:
    """`probabilities` is samples × classes."""
    truth = labels[:, None] == np.arange(probabilities.shape[1])
    classes = list(zip(probabilities.T, truth.T, strict=True))
    return {
        "ece": _equal_width_gap(probabilities.max(1), probabilities.argmax(1) == labels),
        "sce": float(np.mean([_equal_width_gap(*column) for column in classes])),
        "tace": float(np.mean([_equal_count_gap(*column) for column in classes])),
        "brier": float(np.square(probabilities - truth).sum(1).mean()),
    }


def _log_odds(confidences: ArrayLike) -> NDArray[np.float64]:
    return np.asarray(logit(np.clip(confidences, 1e-4, 1 - 1e-4)))


@dataclass(frozen=True)
class Calibration:
    """Turns a caption's confidence into the chance that it is right (Platt 1999).

    It is a straight line from the log-odds of the one to those of the other.
    """

    slope: float
    intercept: float

    @staticmethod
    def fit(confidences: Sequence[float], is_right: Sequence[bool]) -> "Calibration":
        odds, right = _log_odds(confidences), sum(is_right)
        # Platt's softened targets keep a few frames from giving certainty.
        targets = np.where(is_right, (right + 1) / (right + 2), 1 / (len(is_right) - right + 2))

        def loss(line: NDArray[np.float64]) -> float:
            scores = line[0] * odds + line[1]
            return float((np.logaddexp(0, scores) - targets * scores).sum())

        slope, intercept = minimize(loss, np.zeros(2), bounds=[(0, None), (None, None)]).x
        return Calibration(float(slope), float(intercept))

    def chance(self, confidence: float) -> float:
        return float(expit(self.slope * _log_odds(confidence) + self.intercept))
