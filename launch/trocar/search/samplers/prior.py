"""What earlier sweeps predict for a new one."""

import random
from collections.abc import Sequence

import numpy as np

from trocar.search.observations import Observations
from trocar.search.order import Floats
from trocar.search.samplers.encoding import Encoding
from trocar.search.samplers.gaussian_process import GaussianProcess, Inputs, one_thread

_BEST = 10
"""How many of an earlier sweep's best configurations become candidates."""


class Prior:
    """A model of each earlier sweep that has something to tell. It is false if none has.

    The sweeps are given in the new space's terms, so their choices may have gaps. Each trial
    counts with its best score, however long it trained.
    """

    def __init__(self, encoding: Encoding, earlier: Sequence[Observations], seed: int) -> None:
        self._models: list[tuple[GaussianProcess, float]] = []
        """Each with its mean prediction for its own trials."""
        self.best = encoding.points([])
        """The points of each sweep's best configurations."""
        for observations in earlier:
            self._learn(encoding, observations.latest(), seed)

    def __bool__(self) -> bool:
        return bool(self._models)

    @property
    def relevance(self) -> Floats | None:
        """How much each dimension has mattered."""
        return np.mean([model.relevance for model, _ in self._models], axis=0) if self else None

    def hints(self, inputs: Inputs) -> Floats:
        """[configurations, sweeps]: each one's prediction, in standard deviations of its ranks."""
        means = [model.mean(inputs, 1) - centre for model, centre in self._models]
        return np.reshape(means, (len(means), len(inputs.features))).T

    @one_thread()
    def _learn(self, encoding: Encoding, observations: Observations, seed: int) -> None:
        points = encoding.points(observations.choices)
        inputs = Inputs(encoding.features(points), encoding.extremeness(points)[:, None])
        results = inputs.take(observations.rows)
        # Exponential scores stress the best trials, where the new sweep should begin.
        targets = -np.log1p(-observations.ranks(random.Random(seed))) - 1
        # It has nothing to tell if its trials all scored alike, or look alike in this space.
        if not (len(targets) and np.ptp(targets) and np.ptp(results.features, axis=0).any()):
            return
        model = GaussianProcess(encoding.owners, results, np.ones_like(observations.rows), targets)
        self._models.append((model, float(model.mean(results, 1).mean())))
        best = observations.rows[np.argsort(-targets, kind="stable")[:_BEST]]
        self.best = np.vstack([self.best, points[best]])
