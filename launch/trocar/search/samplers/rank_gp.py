"""The default sampler: expected improvement, under a Gaussian process of the trials' ranks."""

import random
from collections.abc import Callable, Sequence

import numpy as np
from scipy.spatial.distance import cdist
from scipy.special import log_ndtr, ndtr, ndtri

from trocar.search.observations import Observations
from trocar.search.order import quantiles
from trocar.search.samplers.encoding import Encoding, Floats, position
from trocar.search.samplers.gaussian_process import GaussianProcess, one_thread
from trocar.search.samplers.prior import Prior
from trocar_spaces.tree import Choices, Dimension, Label, Node, Range, choose, sample
from trocar_trainables.common.seeds import derive_seed

_STARTUP = 4
"""Results to draw at random before the model is asked, unless earlier sweeps inform it."""
_DRAWS, _NEIGHBOURS, _PARENTS = 400, 200, 10
_MARGIN = 0.2
"""Improvements smaller than this, in standard deviations of the targets, are not sought."""
_APART = 0.05
"""The part of a range within which two values are all but the same, in the first trials."""

Seconds = Callable[[Sequence[Choices], Floats], Floats]
"""Predicts how long configurations would take, given also their encoding."""


class Sampler:
    """`earlier` holds sweeps to learn from, in this tree's terms."""

    def __init__(self, tree: Node, seed: int, earlier: Sequence[Observations] = ()) -> None:
        self._tree, self._seed = tree, seed
        self.encoding = Encoding(tree)
        self.prior = Prior(self.encoding, earlier, seed)
        self._tried = self.encode([])

    def encode(self, configurations: Sequence[Choices]) -> Floats:
        features = self.encoding.encode(configurations)
        return np.column_stack([features, *self.prior.hints(features)])

    def hints(self, observations: Observations) -> Floats:
        """What the earlier sweeps, on average, expected of each of its trials."""
        expected: Floats = self.rows(observations)[:, len(self.encoding.owners) :].mean(axis=1)
        return expected

    def rows(self, observations: Observations) -> Floats:
        """The encoding of its trials. These only ever grow in number, so it is kept."""
        if new := observations.choices[len(self._tried) :]:
            self._tried = np.vstack([self._tried, self.encode(new)])
        return self._tried

    @one_thread()
    def propose(self, observations: Observations, seconds: Seconds | None = None) -> list[Choices]:
        """Candidates, best first: random ones, and neighbours of the best trials and candidates."""
        rng = self._rng(observations, "candidates")
        acquisition = self.acquisition(observations)

        def ordered(candidates: list[Choices]) -> list[Choices]:
            rows = self.encode(candidates)
            worth = acquisition(rows) - (np.log(seconds(candidates, rows)) if seconds else 0)
            return [candidates[index] for index in np.argsort(-worth, kind="stable")]

        def around(parents: list[Choices]) -> list[Choices]:
            return [self._neighbour(rng.choice(parents), rng) for _ in range(_NEIGHBOURS)]

        favourites = self.prior.favourites
        found = [sample(self._tree, rng, known) for known in [*favourites, *[{}] * _DRAWS]]
        if not self._is_informed(observations):
            return found
        known = np.flatnonzero(observations.known)
        best = known[
            np.argsort(-observations.standings(self._rng(observations, "weights")))[:_PARENTS]
        ]
        found = ordered(found + around([*favourites, *(observations.choices[i] for i in best)]))
        return self._novel_first(ordered(found + around(found[:_PARENTS])), observations.choices)

    def _novel_first(self, candidates: list[Choices], tried: Sequence[Choices]) -> list[Choices]:
        """All but repeating a trial would measure only noise. Longer sweeps may look closer."""
        gaps = cdist(self.encoding.places(candidates), self.encoding.places(tried), "chebyshev")
        repeats = (gaps < min(_APART, 1 / (len(tried) + 1))).any(axis=1)
        return [candidates[index] for index in np.argsort(repeats, kind="stable")]

    def acquisition(self, observations: Observations) -> Callable[[Floats], Floats]:
        """For encoded candidates, the log of their expected improvement within the constraints."""
        if not self._is_informed(observations):
            generator = np.random.default_rng(self._rng(observations, "startup").getrandbits(32))
            return lambda rows: generator.random(len(rows))
        owners, tried, known = self.encoding.owners, self.rows(observations), observations.known
        targets = ndtri(observations.standings(self._rng(observations, "weights")))
        broken = observations.violations > 0
        if broken.any():
            # However well a trial scored beyond a limit, it promises no more than the best within.
            allowed = targets[observations.violations[known] == 0]
            targets = np.minimum(targets, allowed.max() if len(allowed) else targets.min())
        model = GaussianProcess(owners, tried[known], targets, self.prior.relevance)
        # Trials without a result are taken at the model's word, which keeps proposals apart.
        pending = tried[~known]
        to_beat = max(model.mean(tried[~broken]), default=targets.min(initial=0)) + _MARGIN
        within_limits = self._within_limits(observations) if broken.any() else lambda rows: 0

        def worth(rows: Floats) -> Floats:
            mean, deviation = model.predict(rows, pending)
            improvement = np.log(deviation) + log_improvement((mean - to_beat) / deviation)
            return improvement + within_limits(rows)

        return worth

    def _within_limits(self, observations: Observations) -> Callable[[Floats], Floats]:
        """The log of the chance to meet the constraints, or, until one has, to come the closest."""
        columns = len(self.encoding.owners)
        measured = ~np.isnan(observations.violations)
        margins = ndtri(quantiles(-observations.violations[measured]))
        needed = np.unique(margins)[-2:].mean()
        features = self.rows(observations)[measured, :columns]
        model = GaussianProcess(self.encoding.owners, features, margins)

        def chance(rows: Floats) -> Floats:
            margin, doubt = model.predict(rows[:, :columns], features[:0])
            found: Floats = log_ndtr((margin - needed) / doubt)
            return found

        return chance

    def _is_informed(self, observations: Observations) -> bool:
        return bool(self.prior) or int(observations.known.sum()) >= _STARTUP

    def _rng(self, observations: Observations, purpose: str) -> random.Random:
        return random.Random(derive_seed(self._seed, purpose, len(observations.choices)))

    def _neighbour(self, parent: Choices, rng: random.Random) -> Choices:
        """About two values change. The others stay exact, so cached stages can be shared."""

        def pick(node: Dimension) -> Label:
            if node.name in parent and rng.random() > 2 / (len(parent) + 1):
                return parent[node.name]
            if node.name in parent and isinstance(node, Range):
                moved = abs(rng.gauss(position(node, parent[node.name]), 0.15))
                return node.at(abs(1 - abs(1 - moved)))
            return sample(node, rng)[node.name]

        return choose(self._tree, pick)


def log_improvement(z: Floats) -> Floats:
    """log E[max(0, z + N(0, 1))]. Far below 0 it would underflow, so its asymptote takes over."""
    near = np.maximum(z, -6)
    exact = np.log(near * ndtr(near) + np.exp(-(near**2) / 2) / np.sqrt(2 * np.pi))
    found: Floats = exact - (np.minimum(z, -6) ** 2 - 36) / 2
    return found
