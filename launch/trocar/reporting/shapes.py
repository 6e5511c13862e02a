"""The ways in which a score may depend on one parameter, and how well each fits a sweep.

A choice gives each option its own level. A range is tried against a fixed set of curves on its own
scale: a line, and parabolas, bumps and steps at every place along it. Each curve costs one degree
of freedom, so an optimum in the middle shows with few trials.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit

from trocar.search.order import Floats
from trocar.search.samplers.encoding import position
from trocar_spaces.tree import Choice, Choices, Dimension, Label

_CENTRES = np.linspace(0, 1, 21)
_BUMP_WIDTHS = (0.08, 0.15, 0.25)
_STEP_WIDTH = 0.05
_EFFECT_VARIANCE = 0.5
"""The variance expected of a real effect, relative to that of the noise."""
_RANGE_ODDS = 3
"""A range's prior odds against a choice's. They offset the price of trying many curves."""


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
    active: NDArray[np.bool_]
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
        return np.array([position(self.node, value) for value in self.values])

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

    `held` is an orthonormal basis of what is already accounted for, the mean included. The methods
    take `scores` as [orderings, trials], each row of length 1 and orthogonal to `held`.
    """

    def __init__(self, parameter: Parameter, held: Floats) -> None:
        columns = parameter.columns()
        columns -= held @ (held.T @ columns)
        self._is_choice = isinstance(parameter.node, Choice)
        if self._is_choice:
            self._directions = basis(columns)
        else:
            sizes = np.linalg.norm(columns, axis=0)
            self._directions = columns / np.where(sizes > 1e-8, sizes, np.inf)
        self._terms = max(1, self._directions.shape[1]) if self._is_choice else 1
        self._freedom = len(held) - held.shape[1]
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

    def _log_factor(self, explained: Floats) -> Floats:
        g, freedom = self._g, self._freedom
        twice: Floats = (freedom - self._terms) * np.log1p(g) - freedom * np.log1p(
            g * (1 - explained)
        )
        return twice / 2
