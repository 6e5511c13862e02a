"""A Gaussian process over configurations, for few results in many dimensions.

The kernel has one term for each dimension, which a handful of trials can teach, and a joint term
for their interactions. Both weigh a dimension by its relevance, which is learnt from the results.
"""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
from scipy.linalg import lapack
from scipy.optimize import minimize
from threadpoolctl import ThreadpoolController

from trocar.search.samplers.encoding import Encoding
from trocar.search.scores import Floats

_EXPECTED = {
    # The mean and the standard deviation of each setting of the kernel, before any result is seen.
    "additive variance": (np.log(0.6), 0.5),
    "sharpness of the joint term": (np.log(2), 0.5),
    "roughness of the additive terms": (-2.3, 1),
    "roughness of the joint term": (-2.3, 1),
    "joint variance": (np.log(0.5), 0.5),
    "noise": (np.log(0.05), 1.5),
    "relevance of each dimension": (0, 1.6),
}
_STEPS = 15
"""Of the search for the likeliest settings."""
_OFFSET = 4.0
"""The variance of what all targets share."""

_POOLS = ThreadpoolController()


@contextmanager
def one_thread() -> Iterator[None]:
    """The driver shares its cores with the trials, and threads only slow matrices this small."""
    with _POOLS.limit(limits=1):
        yield


class Kernel:
    """`settings` counts standard deviations from what is expected. Left out, they are 0."""

    def __init__(self, encoding: Encoding, settings: Floats | None = None) -> None:
        *shared, each = _EXPECTED.values()
        dimensions = len(encoding.options)
        means, self._deviations = np.transpose(shared + [each] * dimensions)
        self._encoding, self.settings = encoding, 0 * means if settings is None else settings
        values = means + self._deviations * self.settings
        relevance = values[len(shared) :][encoding.owners] - np.log(dimensions)
        logs = values[:2, None] + values[2:4, None] * encoding.roughness + relevance
        self._additive, self._sharpness = np.exp(logs)
        self._joint, self.noise = np.exp(values[4:6])

    def __call__(self, left: Floats, right: Floats) -> Floats:
        """The covariance of two sets of features, without noise."""
        additive: Floats = (left * self._additive) @ right.T + _OFFSET
        return additive + self._joint_term(left, right)

    def variance(self, features: Floats) -> Floats:
        found: Floats = features**2 @ self._additive + self._joint + _OFFSET
        return found

    def handed_on(self) -> "Kernel":
        """What to expect of a related function: most of the relevance that was learnt here."""
        is_relevance = np.arange(len(self.settings)) >= len(_EXPECTED) - 1
        return Kernel(self._encoding, 0.7 * self.settings * is_relevance)

    def fitted(self, features: Floats, trends: Floats, targets: Floats) -> "Kernel":
        """The likeliest kernel, with this one as the expected. See `GaussianProcess.regress`."""
        linear = trends @ trends.T

        def loss(settings: Floats) -> tuple[float, Floats]:
            value, slopes = Kernel(self._encoding, settings).misfit(features, linear, targets)
            moved = settings - self.settings
            return value + moved @ moved / 2, slopes + moved

        bounds, options = [(-4, 4)] * len(self.settings), {"maxfun": _STEPS, "ftol": 1e-3}
        found = minimize(loss, self.settings, jac=True, bounds=bounds, options=options)
        return Kernel(self._encoding, found.x)

    def _joint_term(self, left: Floats, right: Floats) -> Floats:
        exponent = (left * self._sharpness) @ right.T - right**2 @ self._sharpness / 2
        exponent += np.log(self._joint) - (left**2 @ self._sharpness / 2)[:, None]
        found: Floats = np.exp(exponent, out=exponent)
        return found

    def misfit(self, features: Floats, linear: Floats, targets: Floats) -> tuple[float, Floats]:
        """The negative log likelihood, and its gradient (Rasmussen and Williams, equation 5.9)."""
        joint, encoding = self._joint_term(features, features), self._encoding
        covariance = (features * self._additive) @ features.T + joint + _OFFSET + linear
        whitener = _whitener(covariance, self.noise)
        precision = whitener.T @ whitener
        weights = precision @ targets
        slope = (precision - np.outer(weights, weights)) / 2
        joint *= slope
        columns = np.stack([slope @ features, joint @ features - joint.sum(1)[:, None] * features])
        columns = (columns * features).sum(axis=1) * [self._additive, self._sharpness]
        slopes = [
            columns.sum(axis=1),
            columns @ encoding.roughness,
            [joint.sum(), self.noise * np.trace(slope)],
            np.bincount(encoding.owners, columns.sum(axis=0)),
        ]
        value = targets @ weights / 2 - np.log(whitener.diagonal()).sum()
        return value, np.concatenate(slopes) * self._deviations


class GaussianProcess:
    """Over the `features` of some results, and then of pending trials, which count as measured.

    Targets are the results, with a variance of about 1.
    """

    def __init__(self, kernel: Kernel, features: Floats, results: int) -> None:
        self._kernel, self._features = kernel, features
        self._whitener = _whitener(kernel(features, features), kernel.noise)
        self._known, self._weights = self._whitener[:results, :results], np.zeros(results)

    def regress(self, trends: Floats, targets: Floats) -> tuple[Floats, Floats]:
        """The means and covariance of the factors of [results, trends], expected to be 0 ± 1."""
        trends = self._known @ trends
        covariance = np.asarray(np.linalg.inv(trends.T @ trends + np.eye(trends.shape[1])), float)
        return covariance @ (trends.T @ (self._known @ targets)), covariance

    def fit(self, targets: Floats) -> None:
        self._weights = self._known.T @ (self._known @ targets)

    def predict(self, features: Floats) -> tuple[Floats, Floats]:
        """Means and variances."""
        across = self._kernel(features, self._features)
        explained = ((across @ self._whitener.T) ** 2).sum(axis=1)
        # With nothing to compare with, what all targets share is of no interest.
        variance = self._kernel.variance(features) - explained - _OFFSET * (not across.size)
        return across[:, : len(self._weights)] @ self._weights, np.maximum(variance, 1e-9)


def _whitener(covariance: Floats, noise: float) -> Floats:
    """The inverse of the Cholesky factor."""
    if not len(covariance):
        return covariance
    noisy = covariance + noise * np.eye(len(covariance))
    inverse: Floats = lapack.dtrtri(np.linalg.cholesky(noisy), lower=True)[0]
    return inverse
