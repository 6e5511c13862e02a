"""A Gaussian process for few results in many dimensions.

The kernel is a sum of one term for each dimension, which can be learnt from a handful of trials,
and a smaller joint term for their interactions. Both weigh a dimension by its relevance.
"""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import lapack
from threadpoolctl import ThreadpoolController

from trocar.search.samplers.encoding import Floats

# Shares of the variance that are expected before any result is seen.
_ADDITIVE, _JOINT, _NOISE = 0.6, 0.5, 0.2
_FIRMNESS = 1.5
"""How many results those expectations are worth."""
_ROUNDS = 4
_SHARPNESS = 2.0
"""How quickly the joint term falls off with distance."""
_TRUST, _DOUBT = 1.0, 0.5
"""The mean and the deviation of the factor on what earlier sweeps predict."""
_MOST_RESULTS = 300
"""Fitting is cubic in their number."""

_POOLS = ThreadpoolController()


@contextmanager
def one_thread() -> Iterator[None]:
    """The driver shares its cores with the trials, and threads only slow matrices this small."""
    with _POOLS.limit(limits=1):
        yield


class GaussianProcess:
    """Fitted on construction, to targets of about unit variance.

    A row holds an encoded configuration, whose columns belong to the dimensions `owners`, and then
    any number of hints: what earlier sweeps predict for it. Hints form the prior mean. The factor
    on each is inferred like everything else, so one that the targets contradict loses its say.
    So is the `relevance` of each dimension, which starts out equal unless it is given.
    """

    def __init__(
        self,
        owners: NDArray[np.intp],
        rows: Floats,
        targets: Floats,
        relevance: Floats | None = None,
    ) -> None:
        kept = _thinned(targets)
        self._rows, self._owners = rows[kept], owners
        # Targets are ranks among these rows, so hints count only relative to theirs.
        self._centre = rows[:, len(owners) :].sum(axis=0) / max(len(rows), 1)
        residuals = targets[kept] - self._prior_mean(self._rows)
        dimensions = owners[-1] + 1
        shares = np.full(dimensions, 1 / dimensions) if relevance is None else relevance
        expected = np.array([*_ADDITIVE * shares, _JOINT, _NOISE])
        self._variances = expected
        for _ in range(_ROUNDS):
            self._solve(residuals)
            self._variances = self._reestimate(expected)
        self._solve(residuals)

    @property
    def relevance(self) -> Floats:
        """Each dimension's share of what they explain."""
        shares: Floats = self._variances[:-2] / self._variances[:-2].sum()
        return shares

    def mean(self, rows: Floats) -> Floats:
        return self._prior_mean(rows) + self._kernel(rows, self._rows)[0] @ self._weights

    def predict(self, rows: Floats, pending: Floats) -> tuple[Floats, Floats]:
        """Means and deviations. There is no doubt left at `pending` rows, whose results are due."""
        across = self._kernel(rows, self._rows)[0]
        whitened = across @ self._whitener.T
        features, hints = self._split(rows)
        variance = 1 + self._variances[-2] + features**2 @ self._variances[self._owners]
        variance += (hints**2).sum(axis=1) - np.einsum("ij,ij->i", whitened, whitened)
        if len(pending):
            due = self._kernel(pending, self._rows)[0] @ self._whitener.T
            among = self._kernel(pending, pending)[0] - due @ due.T + 1e-4 * np.eye(len(pending))
            shared = (self._kernel(rows, pending)[0] - whitened @ due.T) @ _whitener(among).T
            variance -= (shared**2).sum(axis=1)
        mean = self._prior_mean(rows) + across @ self._weights
        return mean, np.sqrt(np.maximum(variance, 1e-6))

    def _prior_mean(self, rows: Floats) -> Floats:
        total: Floats = (rows[:, len(self._owners) :] - self._centre).sum(axis=1)
        return _TRUST * total / max(len(self._centre), 1)

    def _split(self, rows: Floats) -> tuple[Floats, Floats]:
        return rows[:, : len(self._owners)], _DOUBT * (rows[:, len(self._owners) :] - self._centre)

    def _kernel(self, left: Floats, right: Floats) -> tuple[Floats, Floats]:
        """The covariances, and their joint term before its scale. Both are [left, right]."""
        (a, hints_a), (b, hints_b) = self._split(left), self._split(right)
        relevance = self._variances[self._owners]
        kernel = a @ (b * relevance).T
        joint = kernel - (a**2 @ relevance / 2)[:, None]
        joint -= b**2 @ relevance / 2
        joint *= 2 * _SHARPNESS / self._variances[:-2].sum()
        np.exp(joint, out=joint)
        kernel += self._variances[-2] * joint
        kernel += 1 + hints_a @ hints_b.T if hints_a.size else 1
        return kernel, joint

    def _solve(self, residuals: Floats) -> None:
        kernel, self._joint = self._kernel(self._rows, self._rows)
        kernel.flat[:: len(kernel) + 1] += self._variances[-1]
        self._whitener = _whitener(kernel)
        self._weights: Floats = self._whitener.T @ (self._whitener @ residuals)

    def _reestimate(self, expected: Floats) -> Floats:
        """One round of MacKay's update towards the likeliest variances.

        A term's variance becomes the square of what it explains, over the degrees of freedom that
        it uses. A few rounds from a fixed start cost far less than a gradient search.
        """
        features, weights = self._split(self._rows)[0], self._weights
        inverse = self._whitener.T @ self._whitener
        fit = np.append(
            np.bincount(self._owners, (weights @ features) ** 2),
            [weights @ self._joint @ weights, weights @ weights],
        )
        freedom = np.append(
            np.bincount(self._owners, np.einsum("ij,ij->j", inverse @ features, features)),
            [np.vdot(inverse, self._joint), np.trace(inverse)],
        )
        now = self._variances
        updated: Floats = (now**2 * fit + _FIRMNESS * expected) / (now * freedom + _FIRMNESS)
        return updated


def _whitener(covariance: Floats) -> Floats:
    """The inverse of the Cholesky factor."""
    if not len(covariance):
        return covariance
    inverse: Floats = lapack.dtrtri(np.linalg.cholesky(covariance), lower=True)[0]
    return inverse


def _thinned(targets: Floats) -> NDArray[np.intp]:
    """The results to fit: the best, and an even sample of the others."""
    order, half = np.argsort(-targets, kind="stable"), _MOST_RESULTS // 2
    if len(order) <= _MOST_RESULTS:
        return order
    return np.append(order[:half], order[np.linspace(half, len(order) - 1, half).astype(int)])
