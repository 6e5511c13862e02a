"""Turning a caption's confidence into the chance that it is right (Platt 1999)."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.optimize import minimize
from scipy.special import expit, logit


def _log_odds(confidences: ArrayLike) -> NDArray[np.float64]:
    return np.asarray(logit(np.clip(confidences, 1e-4, 1 - 1e-4)))


@dataclass(frozen=True)
class Calibration:
    """A straight line from the log-odds of the one to those of the other."""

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
