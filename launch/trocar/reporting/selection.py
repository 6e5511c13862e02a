"""Which parameters move the score by more than chance does.

The evidence for the strongest parameter is compared with the strongest that any parameter shows
when the scores are shuffled among the trials (Westfall and Young's max-test), so that looking at
many parameters gives noise no more chances. This is done for the scores' ranks, which a few
collapsed trials cannot sway, and for their sizes, which show more when a search has tried a bad
value only a few times. The shuffles also pay for that second look. Once a parameter holds, its
effect is taken out and the others are tested again.
"""

from collections.abc import Mapping, Sequence

import numpy as np
from scipy.special import ndtri

from trocar.reporting.shapes import BayesFactor, Parameter, basis
from trocar.search.order import Floats, Indices, quantiles
from trocar_spaces.tree import Choice

_BATCHES, _BATCH = 20, 100
"""The shuffles are made in batches, to stop once a test has failed."""

Terms = Mapping[Parameter, Floats]
"""For each parameter that holds, the columns that model its effect: [trials, columns]."""


class Remainder:
    """What is left of the values once some parameters' effects are taken out."""

    def __init__(self, values: Floats, terms: Terms) -> None:
        self.held = basis(np.column_stack([np.ones(len(values)), *terms.values()]))
        left = values - self.held @ robust_fit(self.held, values) if terms else values
        # Rounded, or the rounding errors of an exact fit would be ranked as if they were scores.
        left = np.round((left - np.median(left)) / np.ptp(values), 9)
        self.scores = self._unit(ndtri(quantiles(left)))
        """Normal scores of the ranks, of length 1; all 0 if nothing is left."""
        limit = 2 * outlier_limit(left)
        self._sizes = self._unit(left.clip(-limit, limit))

    def strongest(self, parameters: Sequence[Parameter], level: float) -> Parameter | None:
        """The one with the most evidence, if shuffles reach as much in at most `level` of cases."""
        if not (parameters and self.scores.any()):
            return None
        factors = [BayesFactor(parameter, self.held) for parameter in parameters]
        kinds = np.array([self.scores, self._sizes])

        def odds(orders: Indices) -> Floats:
            """[parameters, kinds, orders], rounded so that equal evidence compares as equal."""
            rows = self._unit(kinds[:, orders].reshape(-1, orders.shape[1]))
            found = np.array([each.log_odds(rows) for each in factors])
            return found.reshape(len(factors), len(kinds), -1).round(8)

        order = np.arange(len(self.scores))
        seen = odds(order[None])
        # Seeded, so that a record always gives the same report.
        rng, tops = np.random.default_rng(0), seen.max(axis=0)
        allowed = level * (_BATCHES * _BATCH + 1)
        for _ in range(_BATCHES):
            shuffled = odds(rng.permuted(np.tile(order, (_BATCH, 1)), axis=1))
            tops = np.hstack([tops, shuffled.max(axis=0)])
            if (tops >= tops[:, :1]).sum(axis=1).min() > allowed:
                return None
        # For each order, the true one first: how many reach it, by the kind that favours it most.
        reaching = np.array([len(top) - np.sort(top).searchsorted(top) for top in tops])
        rarest = reaching.min(axis=0)
        if np.count_nonzero(rarest <= rarest[0]) > allowed:
            return None
        return parameters[int(seen[:, reaching[:, 0].argmin()].argmax())]

    def curve_weights(self, parameter: Parameter) -> Floats:
        return BayesFactor(parameter, self.held).curve_weights(self.scores)

    def term(self, parameter: Parameter) -> Floats:
        """A choice's options; or a range's likeliest curve, and a cubic for what that misses."""
        if isinstance(parameter.node, Choice):
            return parameter.columns()
        cubic = parameter.centred(parameter.positions[:, None] ** np.arange(1, 4))
        return np.column_stack([parameter.columns() @ self.curve_weights(parameter), cubic])

    def _unit(self, scores: Floats) -> Floats:
        scores = scores - scores @ self.held @ self.held.T
        sizes = np.linalg.norm(scores, axis=-1, keepdims=True)
        unit: Floats = scores / np.where(sizes > 1e-8, sizes, np.inf)
        return unit


def select(parameters: Sequence[Parameter], values: Floats, level: float) -> Terms:
    """The parameters that hold. If none matters, one is returned in at most `level` of cases."""
    terms: dict[Parameter, Floats] = {}
    while True:
        remainder = Remainder(values, terms)
        found = remainder.strongest([p for p in parameters if p not in terms], level)
        if found is None:
            break
        terms[found] = remainder.term(found)
    # A search tries good values together, so an early pick may only have stood in for a later one.
    for parameter in list(terms)[:-1]:
        if not Remainder(values, without(terms, parameter)).strongest([parameter], level):
            del terms[parameter]
    return terms


def without(terms: Terms, parameter: Parameter) -> Terms:
    return {other: term for other, term in terms.items() if other is not parameter}


def outlier_limit(residuals: Floats) -> float:
    """Two standard deviations, estimated from the median so that outliers do not widen it."""
    return float(3 * np.median(abs(residuals)))


def robust_fit(design: Floats, values: Floats) -> Floats:
    """The coefficients of Huber's regression, by reweighted least squares."""
    weights = np.ones(len(values))
    for _ in range(20):
        solution = np.linalg.lstsq(design * weights[:, None], values * weights, rcond=1e-9)[0]
        fit: Floats = solution.astype(np.float64)
        residuals = values - design @ fit
        limit = max(outlier_limit(residuals), 1e-12 * np.ptp(values))
        weights = np.sqrt(limit / np.maximum(abs(residuals), limit))
    return fit
