"""Which parameters move the score by more than chance does.

A choice gives each option its own level. A range is tried against a fixed set of curves on its own
scale: a line, and parabolas, bumps and steps at every place along it. Each curve costs one degree
of freedom, so an optimum in the middle shows with few trials.

The evidence for the strongest parameter is compared with the strongest that any parameter shows
when the scores are shuffled among the trials (Westfall and Young's max-test), so that looking at
many parameters gives noise no more chances. This is done for the scores' ranks, which a few
collapsed trials cannot sway, and for their sizes, which show more when a search has tried a bad
value only a few times. The shuffles also pay for that second look. Once a parameter proves
significant, its effect is taken out and the others are tested again.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import cast

import numpy as np
from scipy.special import expit, ndtri

from trocar.search.scores import Floats, Indices, Mask, quantiles
from trocar_spaces.tree import Choice, Choices, Dimension, Label

_CENTRES = np.linspace(0, 1, 21)
_BUMP_WIDTHS = (0.08, 0.15, 0.25)
_STEP_WIDTH = 0.05
_EFFECT_VARIANCE = 0.5
"""The variance expected of a real effect, relative to that of the noise."""
_RANGE_ODDS = 3
"""A range's prior odds against a choice's. They offset the price of trying many curves."""

_BATCHES, _BATCH = 20, 100
"""The shuffles are made in batches, to stop once a test has failed."""

Terms = Mapping["Parameter", Floats]
"""For each significant parameter, the columns that model its effect: [trials, columns]."""


def curves(positions: Floats) -> Floats:
    """[positions, curves], for positions from 0 to 1 along a range."""
    away = positions[:, None] - _CENTRES
    bumps = [np.exp(-((away / width) ** 2) / 2) for width in _BUMP_WIDTHS]
    return np.column_stack([positions, -(away**2), *bumps, expit(away / _STEP_WIDTH)])


def _curve_priors() -> Floats:
    """[2, curves]: the probability of each curve as it is, and upside down.

    People centre a range on their best guess, so peaks are likelier than troughs, and likelier in
    the middle than at the ends.
    """
    places = 0.25 + np.sin(np.pi * _CENTRES)
    places /= places.sum()
    parabola_and_bumps = np.outer([0.3, 0.1, 0.2, 0.1], places).ravel()
    line, steps = [0.15], 0.15 * places
    return np.array(
        [
            np.concatenate([np.divide(line, 2), share * parabola_and_bumps, steps / 2])
            for share in (0.9, 0.1)
        ]
    )


_CURVE_PRIORS = _curve_priors()


def basis(columns: Floats) -> Floats:
    """Orthonormal columns that span the same space."""
    vectors, sizes, _ = np.linalg.svd(columns, full_matrices=False)
    spanning: Floats = vectors[:, sizes > 1e-8]
    return spanning


@dataclass(frozen=True, eq=False)
class Parameter:
    """One dimension of a space, as the trials have sampled it."""

    node: Dimension
    active: Mask
    """Which trials have it."""
    values: list[Label]
    """Of those trials."""

    @staticmethod
    def sampled(node: Dimension, trials: Sequence[Choices]) -> "Parameter":
        active = np.array([node.name in choices for choices in trials])
        return Parameter(node, active, [c[node.name] for c in trials if node.name in c])

    @property
    def options(self) -> list[Label]:
        """Of a choice, those that were tried."""
        assert isinstance(self.node, Choice)
        return [option for option in self.node.options if option in self.values]

    @property
    def positions(self) -> Floats:
        """Where each value lies: from 0 to 1 along a range, or at its option's index."""
        if isinstance(self.node, Choice):
            options = self.options
            return np.array([options.index(value) for value in self.values], float)
        return np.array([self.node.centre(cast(float, value)) for value in self.values])

    def centred(self, rows: Floats) -> Floats:
        """Rows for the trials that have it, as rows for all trials with zeros for the others.

        Centring keeps a conditional parameter from standing in for the choice that activates it.
        """
        columns = np.zeros((len(self.active), rows.shape[1]))
        columns[self.active] = rows - rows.mean(axis=0)
        return columns

    def columns(self) -> Floats:
        """[trials, options or curves]"""
        if isinstance(self.node, Choice):
            return self.centred(np.eye(len(self.options))[self.positions.astype(int)])
        return self.centred(curves(self.positions))


class BayesFactor:
    """Bayes factors for a parameter against noise, by Zellner's g-prior.

    `explained` is an orthonormal basis of what is already accounted for, the mean included. The
    methods take `scores` as [orderings, trials], each row of length 1 and orthogonal to that.
    """

    def __init__(self, parameter: Parameter, explained: Floats) -> None:
        columns = parameter.columns()
        columns -= explained @ (explained.T @ columns)
        self._is_choice = isinstance(parameter.node, Choice)
        if self._is_choice:
            self._directions = basis(columns)
        else:
            sizes = np.linalg.norm(columns, axis=0)
            self._directions = columns / np.where(sizes > 1e-8, sizes, np.inf)
        self._terms = max(1, self._directions.shape[1]) if self._is_choice else 1
        self._freedom = len(explained) - explained.shape[1]
        self._g = _EFFECT_VARIANCE * len(parameter.values) / self._terms
        self._prior = parameter.active.mean() ** 2 * (1 if self._is_choice else _RANGE_ODDS)

    def log_odds(self, scores: Floats) -> Floats:
        """For each row. A parameter that few trials have starts from lower odds."""
        fits = scores @ self._directions
        if self._is_choice:
            factor = self._log_factor((fits**2).sum(axis=1))
        else:
            factors = self._log_factor(fits**2)
            top = factors.max(axis=1)
            priors = np.where(fits > 0, *_CURVE_PRIORS)
            factor = top + np.log(2 * (priors * np.exp(factors - top[:, None])).sum(axis=1))
        odds: Floats = factor + np.log(self._prior)
        return odds

    def curve_weights(self, scores: Floats) -> Floats:
        """For one row, each curve's posterior probability; negative if it fits upside down."""
        fits = scores @ self._directions
        factors = self._log_factor(fits**2)
        weights = np.where(fits > 0, *_CURVE_PRIORS) * np.exp(factors - factors.max())
        signed: Floats = np.sign(fits) * weights / weights.sum()
        return signed

    def _log_factor(self, r_squared: Floats) -> Floats:
        g, freedom = self._g, self._freedom
        gain = (freedom - self._terms) * np.log1p(g)
        factor: Floats = (gain - freedom * np.log1p(g * (1 - r_squared))) / 2
        return factor


class Remainder:
    """What is left of the values once some parameters' effects are taken out."""

    def __init__(self, values: Floats, terms: Terms) -> None:
        self.explained = basis(np.column_stack([np.ones(len(values)), *terms.values()]))
        left = values - self.explained @ robust_fit(self.explained, values) if terms else values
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
        factors = [BayesFactor(parameter, self.explained) for parameter in parameters]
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
        return BayesFactor(parameter, self.explained).curve_weights(self.scores)

    def term(self, parameter: Parameter) -> Floats:
        """A choice's options; or a range's likeliest curve, and a cubic for what that misses."""
        if isinstance(parameter.node, Choice):
            return parameter.columns()
        cubic = parameter.centred(parameter.positions[:, None] ** np.arange(1, 4))
        return np.column_stack([parameter.columns() @ self.curve_weights(parameter), cubic])

    def _unit(self, scores: Floats) -> Floats:
        scores = scores - scores @ self.explained @ self.explained.T
        sizes = np.linalg.norm(scores, axis=-1, keepdims=True)
        unit: Floats = scores / np.where(sizes > 1e-8, sizes, np.inf)
        return unit


def select(parameters: Sequence[Parameter], values: Floats, level: float) -> Terms:
    """The significant parameters. If none matters, one is returned in at most `level` of cases."""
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
