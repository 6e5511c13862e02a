"""Forecasting a configuration's final score from the results at all rungs.

Each rung has its own Gaussian process, of what the score at the rung below leaves unexplained.
So many short trials teach the outline, and a few long ones teach where short training misleads.
That only the best trials train on does not bias it, as their earlier scores are taken as given.
"""

import math
import random
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

from trocar.search.samplers.encoding import Encoding
from trocar.search.samplers.gaussian_process import GaussianProcess, Kernel
from trocar.search.scores import Floats, Indices, Observations, quantiles

_DEVIATIONS = np.array([0.6, 0.3, 1])
"""How far each trend's factor may differ from the expected: see `Rung`."""
_CARRY, _MOST_LOSS = 5, 0.3
"""The ends of ranges, such as no dropout, often lose ground, and few trials show all of it.

The loss expected at a rung is that many times the mean of those seen so far, up to that limit.
"""
_MOST_RESULTS = 99
"""At one rung. Fitting takes time cubic in their number."""
_GROWTH = 1.2
"""Kernels are fitted anew once the results have grown by this factor."""
_TRUST = 0.8
"""The expected factor of the hints at the first rung. Each later rung expects what was found."""


class Results(NamedTuple):
    """Scores, in the order in which they came. A trial with one has one at each lower rung."""

    rows: Indices
    rungs: Indices
    """Counted from 0."""
    scores: Floats

    @staticmethod
    def of(observations: Observations, rng: random.Random) -> "Results":
        """Those at the rungs, of the trials that have not failed. `rng` weighs the objectives."""
        gains, epochs = observations.gains, observations.epochs
        scores = gains[:, 0] if gains.shape[1] == 1 else ndtri(observations.ranks(rng))
        kept = np.isin(epochs, observations.rungs) & np.isfinite(gains[:, 0])
        rungs = np.searchsorted(observations.rungs, epochs[kept])
        return Results(observations.rows[kept], rungs, scores[kept])


class Inputs(NamedTuple):
    """Encoded configurations."""

    features: Floats
    extremeness: Floats
    hints: Floats
    """[configurations, rungs, earlier sweeps]: what each found the rung to add."""

    @staticmethod
    def of(encoding: Encoding, points: Floats) -> "Inputs":
        """Without hints, for a forecast of one rung."""
        hints = np.zeros((len(points), 1, 0))
        return Inputs(encoding.features(points), encoding.extremeness(points), hints)

    def take(self, rows: Indices) -> "Inputs":
        return Inputs(*(field[rows] for field in self))

    def bare(self, rungs: int = 1) -> "Inputs":
        """Without hints, for a forecast of that many rungs."""
        return self._replace(hints=np.zeros((len(self.hints), rungs, 0)))


class Rung(NamedTuple):
    """Predicts `offset + unit * (process + trends @ factors)`.

    The trends are the score at the rung below, the extremeness, and the hints.
    """

    level: int
    process: GaussianProcess
    kernel: Kernel
    offset: float
    unit: float
    factors: Floats

    def addition(self, inputs: Inputs) -> tuple[Floats, Floats]:
        """The mean and the variance of what it adds to the rung below, in its own unit."""
        mean, variance = self.process.predict(inputs.features)
        hinted = inputs.hints[:, self.level] @ self.factors[2:]
        return mean + self.factors[1] * inputs.extremeness + hinted, variance


class Forecast:
    """Fitted on construction.

    Args:
        trials: All trials' inputs.
        results: Their scores.
        kernels: One for each rung. If `learn`, they are what is expected, and are fitted.
        pending: The trials whose first result is to come.
    """

    def __init__(
        self,
        trials: Inputs,
        results: Results,
        kernels: Sequence[Kernel],
        pending: Indices,
        *,
        learn: bool = False,
    ) -> None:
        self.rungs: list[Rung] = []
        self.scores = np.full((len(trials.features), len(kernels)), np.nan)
        """[trials, rungs], as they were fitted: see `_tamed`."""
        sweeps = trials.hints.shape[2]
        spread, losses, trust = 0.0, 0.0, np.full(sweeps, _TRUST / max(sweeps, 1))
        for index, kernel in enumerate(kernels):
            rows, scores = (each[results.rungs == index] for each in (results.rows, results.scores))
            self.scores[rows, index] = scores = _tamed(scores)
            rows = rows[_thinned(scores)]
            scores, own = self.scores[rows, index], trials.take(rows)
            below = self.scores[rows, index - 1] if index else 0 * scores
            # However alike the promoted trials are, others may differ as much as at the rung below.
            unit = max(_deviation(scores - below), spread) or 1
            trends = np.column_stack([below / unit, own.extremeness, own.hints[:, index]])
            centre, mean = _mean(trends), _mean(scores)
            factors = np.array([index > 0, 0, *trust])
            deviations = _DEVIATIONS.repeat([1, 1, sweeps])
            targets = (scores - mean) / unit - (trends - centre) @ factors
            scaled = (trends - centre) * deviations
            if learn:
                kernel = self.rungs[-1].kernel.handed_on() if index else kernel
                kernel = kernel.fitted(own.features, scaled, targets) if len(rows) > 2 else kernel
            features = np.vstack([own.features, trials.features[pending]])
            process = GaussianProcess(kernel, features, len(rows))
            shifts, covariance = process.regress(scaled, targets)
            losses -= deviations[1] * shifts[1]
            # An earlier sweep knows better how the ends of the ranges do.
            loss = np.clip(_CARRY * losses / (index + 1), 0, _MOST_LOSS) * max(1 - trust.sum(), 0)
            shifts -= covariance[1] * loss / deviations[1]
            # Even where curves cross, a hopeless start is no sign of a good end.
            shifts[0] = max(shifts[0], -factors[0] / deviations[0])
            process.fit(targets - scaled @ shifts)
            factors = factors + deviations * shifts
            offset = float(mean - unit * centre @ factors)
            self.rungs.append(Rung(index, process, kernel, offset, unit, factors))
            trust = factors[2:].clip(0, 1)
            if len(rows) > 3:
                kept = spread * min(factors[0], 1)
                spread = math.hypot(kept, _deviation(scores - factors[0] * below))
            spread = max(spread, _deviation(scores)) or unit

    def predict(self, inputs: Inputs, scores: Floats | None = None) -> tuple[Floats, Floats]:
        """The mean and the standard deviation of final scores, given any `scores` at the rungs."""
        mean, variance = np.zeros((2, len(inputs.features)))
        for rung in self.rungs:
            known = np.full(len(mean), np.nan) if scores is None else scores[:, rung.level]
            rows = np.flatnonzero(np.isnan(known))
            added, unknown = rung.addition(inputs.take(rows))
            below, mean, variance = mean[rows], known.copy(), rung.factors[0] ** 2 * variance
            mean[rows] = rung.factors[0] * below + rung.offset + rung.unit * added
            variance[rows] += rung.unit**2 * unknown
        return mean, np.sqrt(variance)


class Forecaster:
    """Makes forecasts as results come in. Each depends only on its arguments.

    Learning the kernels takes most of the time, so they are learnt from the oldest results, and
    kept while those stay the same.
    """

    def __init__(self, encoding: Encoding, rungs: int, expected: Kernel | None = None) -> None:
        self._expected = self._kernels = [expected or Kernel(encoding)] * rungs
        self._learnt_from = b""

    def fit(self, trials: Inputs, results: Results, pending: Indices | None = None) -> Forecast:
        none = np.zeros(0, int)
        count = math.ceil(_GROWTH ** math.floor(math.log(max(len(results.rows), 1), _GROWTH)))
        oldest = Results(results.rows[:count], results.rungs[:count], results.scores[:count])
        if (content := b"".join(field.tobytes() for field in oldest)) != self._learnt_from:
            learnt = Forecast(trials, oldest, self._expected, none, learn=True)
            self._learnt_from, self._kernels = content, [rung.kernel for rung in learnt.rungs]
        return Forecast(trials, results, self._kernels, none if pending is None else pending)


def _tamed(scores: Floats) -> Floats:
    """In their order and unit, but closer to normal, so that an exploded loss does no harm."""
    if len(scores) < 3 or not np.ptp(scores):
        return scores
    leads = scores - (median := np.median(scores))
    scale = math.sqrt(np.mean(leads[leads > 0 if leads.max() else leads < 0] ** 2))
    leads = np.where(leads > 0, leads / scale, -np.log1p(abs(leads) / scale))
    tamed: Floats = median + scale * (0.7 * leads + 0.3 * ndtri(quantiles(scores)))
    return tamed


def _thinned(scores: Floats) -> Indices:
    """The results to fit: the newest, the best, and an even sample of the others."""
    if len(scores) <= _MOST_RESULTS:
        return np.arange(len(scores))
    third = _MOST_RESULTS // 3
    order = np.argsort(-scores[:-third], kind="stable")
    others = np.linspace(third, len(order) - 1, third).astype(int)
    return np.concatenate([np.arange(len(order), len(scores)), order[:third], order[others]])


def _mean(values: Floats) -> Floats:
    found: Floats = values.sum(axis=0) / max(len(values), 1)
    return found


def _deviation(values: Floats) -> float:
    return float(values.std()) if len(values) else 0
