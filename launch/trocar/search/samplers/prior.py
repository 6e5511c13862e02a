"""What earlier sweeps lead a new one to expect."""

import random
from collections.abc import Sequence
from itertools import compress

import numpy as np

from trocar.search.observations import Observations
from trocar.search.samplers.encoding import Encoding, Floats
from trocar.search.samplers.gaussian_process import GaussianProcess, one_thread
from trocar_spaces.tree import Choices

_FAVOURITES = 10


class Prior:
    """A model of each earlier sweep that has something to tell. It is false if none has.

    The sweeps are given in the new space's terms, so their choices may have gaps.
    """

    def __init__(self, encoding: Encoding, earlier: Sequence[Observations], seed: int) -> None:
        self._models: list[GaussianProcess] = []
        self.favourites: list[Choices] = []
        """The best configurations of each."""
        for observations in earlier:
            self._learn(encoding, observations, seed)

    def __bool__(self) -> bool:
        return bool(self._models)

    @property
    def relevance(self) -> Floats | None:
        """How much each dimension has mattered."""
        return np.mean([model.relevance for model in self._models], axis=0) if self else None

    def hints(self, features: Floats) -> list[Floats]:
        """What each predicts for encoded configurations, in standard deviations of its results."""
        return [model.mean(features) for model in self._models]

    @one_thread()
    def _learn(self, encoding: Encoding, observations: Observations, seed: int) -> None:
        known = list(compress(observations.choices, observations.known))
        # Exponential scores stress the best trials, where the new sweep should begin.
        targets = -np.log1p(-observations.standings(random.Random(seed))) - 1
        rows = encoding.encode(known)
        # It has nothing to tell if its trials all scored alike, or look alike in this space.
        if known and np.ptp(targets) and np.ptp(rows, axis=0).any():
            self._models.append(GaussianProcess(encoding.owners, rows, targets))
            self.favourites += [known[index] for index in np.argsort(-targets)[:_FAVOURITES]]
