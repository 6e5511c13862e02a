"""A Gaussian process over configurations and epochs, for few results in many dimensions.

Over configurations, the kernel has one term for each dimension, which a handful of trials can
teach, and a joint term for their interactions. Both weigh a dimension by its relevance. They fade
with the distance in log epochs, so long training can overrule what short training suggested. The
rise that all trials share has a term of its own, so no trial looks better just for being longer.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack
from threadpoolctl import ThreadpoolController

from trocar.search.scores import Floats, Indices

_ADDITIVE, _JOINT, _NOISE = 0.6, 0.8, 0.06
"""The variances that are expected before any result is seen."""
_PRIOR_PSEUDO_RESULTS = 2.0
"""Those variances are trusted as if this many results had confirmed them."""
_ROUNDS = 2
_SHARPNESS = 6.0
"""How quickly the joint term falls off with distance."""
_FADING = 0.12
"""Results at epochs a and b correlate by exp(-_FADING * log(a / b)²): 0.87 for a factor of 3."""
_MOST_RESULTS = 150
"""Fitting takes time cubic in their number."""

_POOLS = ThreadpoolController()


@contextmanager
def one_thread() -> Iterator[None]:
    """The driver shares its cores with the trials, and threads only slow matrices this small."""
    with _POOLS.limit(limits=1):
        yield


class Inputs(NamedTuple):
    """Encoded configurations."""

    features: Floats
    """[configurations, columns], as `Encoding.inputs` gives them."""
    trends: Floats
    """[configurations, any]. Each column acts linearly, with a factor of about 0 ± 1."""

    def take(self, rows: Indices) -> "Inputs":
        return Inputs(self.features[rows], self.trends[rows])


class GaussianProcess:
    """Fitted on construction.

    Args:
        owners: For each column of the features, the index of its dimension.
        inputs: The configuration of each result.
        epochs: The epoch of each result.
        targets: The results, with a variance of about 1.
        relevance: Each dimension's expected share of the variance. Left out, they are equal.
    """

    def __init__(
        self,
        owners: Indices,
        inputs: Inputs,
        epochs: Indices,
        targets: Floats,
        relevance: Floats | None = None,
    ) -> None:
        kept = _thinned(targets)
        self._owners, self._inputs, targets = owners, inputs.take(kept), targets[kept]
        self._first = min(epochs, default=1)
        self._times = times = np.log(epochs[kept] / self._first)
        dimensions = owners[-1] + 1
        shares = np.full(dimensions, 1 / dimensions) if relevance is None else relevance
        self._variances = expected = np.array([*_ADDITIVE * shares, _JOINT, _NOISE])
        fading = _fading(times[:, None], times)
        fixed = _shared(self._inputs, times[:, None], self._inputs, times)
        for remaining in reversed(range(_ROUNDS + 1)):
            additive, joint = self._likeness(self._inputs, self._inputs)
            kernel = (additive + self._variances[-2] * joint) * fading + fixed
            kernel.flat[:: len(kernel) + 1] += self._variances[-1]
            self._whitener = _whitener(kernel)
            self._weights: Floats = self._whitener.T @ (self._whitener @ targets)
            if remaining:
                self._variances = self._reestimate(expected, joint * fading, fading)

    @property
    def relevance(self) -> Floats:
        """Each dimension's share of the variance that the dimensions explain."""
        shares: Floats = self._variances[:-2] / self._variances[:-2].sum()
        return shares

    def mean(self, inputs: Inputs, epoch: int) -> Floats:
        time = np.log(epoch / self._first)
        return self._kernel(inputs, time, self._inputs, self._times) @ self._weights

    def predict(
        self, inputs: Inputs, epoch: int, pending: Inputs | None = None
    ) -> tuple[Floats, Floats]:
        """Means and standard deviations. `pending` configurations count as measured already."""
        time = np.log(epoch / self._first)
        across = self._kernel(inputs, time, self._inputs, self._times)
        whitened = across @ self._whitener.T
        variance = inputs.features**2 @ self._variances[self._owners] + self._variances[-2]
        variance += 1 + time + _squares(inputs.trends) - _squares(whitened)
        if pending is not None and len(pending.features):
            due = self._kernel(pending, time, self._inputs, self._times) @ self._whitener.T
            among = self._kernel(pending, time, pending, time) - due @ due.T
            shared = self._kernel(inputs, time, pending, time) - whitened @ due.T
            variance -= _squares(shared @ _whitener(among + 1e-3 * np.eye(len(due))).T)
        return across @ self._weights, np.sqrt(np.maximum(variance, 1e-6))

    def _likeness(self, left: Inputs, right: Inputs) -> tuple[Floats, Floats]:
        """The sum of the dimensions' terms, and the joint term before its scale: [left, right]."""
        a, b, relevance = left.features, right.features, self._variances[self._owners]
        additive = a @ (b * relevance).T
        joint = additive - (a**2 @ relevance / 2)[:, None]
        joint -= b**2 @ relevance / 2
        joint *= 2 * _SHARPNESS / self._variances[:-2].sum()
        return additive, np.exp(joint, out=joint)

    def _kernel(self, left: Inputs, time: float, right: Inputs, times: Floats | float) -> Floats:
        kernel, joint = self._likeness(left, right)
        kernel += self._variances[-2] * joint
        kernel *= _fading(time, times)
        kernel += _shared(left, time, right, times)
        return kernel

    def _reestimate(self, expected: Floats, joint: Floats, fading: Floats) -> Floats:
        """One round of MacKay's update towards the likeliest variances.

        A term's variance becomes the square of what it explains, over the degrees of freedom that
        it uses. A few rounds from a fixed start cost far less than a gradient search.
        """
        features = self._inputs.features

        def by_term(matrix: Floats) -> Floats:
            columns = np.einsum("ij,ij->j", (matrix * fading) @ features, features)
            others = [np.vdot(matrix, joint), np.trace(matrix)]
            return np.append(np.bincount(self._owners, columns), others)

        fit = by_term(np.outer(self._weights, self._weights))
        freedom = by_term(self._whitener.T @ self._whitener)
        current, prior = self._variances, _PRIOR_PSEUDO_RESULTS
        updated: Floats = (current**2 * fit + prior * expected) / (current * freedom + prior)
        return updated


def _fading(time: Floats | float, times: Floats | float) -> Floats:
    found: Floats = np.exp(-_FADING * np.subtract(time, times) ** 2)
    return found


def _shared(left: Inputs, time: Floats | float, right: Inputs, times: Floats | float) -> Floats:
    """The covariance from the trends, and from the mean curve, a random walk in log epochs."""
    found: Floats = left.trends @ right.trends.T + (1 + np.minimum(time, times))
    return found


def _squares(rows: Floats) -> Floats:
    found: Floats = np.einsum("ij,ij->i", rows, rows)
    return found


def _whitener(covariance: Floats) -> Floats:
    """The inverse of the Cholesky factor."""
    if not len(covariance):
        return covariance
    inverse: Floats = lapack.dtrtri(np.linalg.cholesky(covariance), lower=True)[0]
    return inverse


def _thinned(targets: Floats) -> Indices:
    """The results to fit: the best, and an even sample of the others."""
    order, half = np.argsort(-targets, kind="stable"), _MOST_RESULTS // 2
    if len(order) <= _MOST_RESULTS:
        return order
    return np.append(order[:half], order[np.linspace(half, len(order) - 1, half).astype(int)])
