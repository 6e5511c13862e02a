"""The `gp` sampler: expected improvement, under a Gaussian process of the results' ranks.

Earlier sweeps give it a `Prior`. Under a budget of hours, it divides by each candidate's `Cost`.
"""

import random
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from scipy.optimize import nnls
from scipy.spatial.distance import cdist
from scipy.special import log_ndtr, ndtr, ndtri

from trocar.search.samplers.encoding import Encoding
from trocar.search.samplers.gaussian_process import GaussianProcess, Inputs, one_thread
from trocar.search.scores import Floats, Observations, quantiles
from trocar.store.trial import Trial
from trocar_spaces import Space
from trocar_spaces.tree import Choices, to_params

_STARTUP_TRIALS = 4
"""Until this many trials have a result, proposals are random, unless earlier sweeps inform them."""
_CANDIDATES, _PARENTS = 80, 5
"""How many points are drawn at a time, and how many of the best are varied to get neighbours."""
_EARLIER_BEST = 10
"""How many of an earlier sweep's best configurations become candidates."""
_LARGEST_STEP = 0.6
"""The largest standard deviation of a move from a parent, as a share of the range."""
_LARGEST_MARGIN = 1.4
"""The improvement that the most exploring proposal asks for, in standard deviations of targets."""
_UNCERTAINTY_FACTORS = (0.7, 2.8)
"""What the model's uncertainty is multiplied by, in the least and the most exploring proposal."""
_MOST_EXCLUDED = 1.0
"""Candidates near a trial come last. Those regions cover at most this share of the space."""
_HINT_WEIGHT_STD = 0.7
"""How far the new results are expected to change the weight of an earlier sweep's prediction."""

Acquisition = Callable[[Inputs], Floats]
"""Rates encoded configurations, on a log scale. Higher is better."""


class GaussianProcessSampler:
    """Ranks all results together, and proposes what should do best at the longest epoch so far.

    Ranks make it indifferent to the objective's scale, and to a loss that has exploded.
    """

    def __init__(self, space: Space, earlier: Sequence[Observations]) -> None:
        self._space = space
        self.encoding = Encoding(space.tree)
        self.prior = Prior(self.encoding, earlier, space.search.seed)
        self._points = self.encoding.points([])
        self._tried = self.encode(self._points)

    @one_thread()
    def propose(self, observations: Observations, rng: random.Random) -> Iterator[Choices]:
        """Rate random points and neighbours of the best trials, then neighbours of the best."""
        generator, encoding = np.random.default_rng(rng.getrandbits(64)), self.encoding
        fitted = self.fit(observations, rng)
        if fitted is None:
            return map(encoding.choices, encoding.snap(encoding.draw(generator, _CANDIDATES)))
        acquisition, predicted = fitted
        timed = self._space.budget.hours and any(trial.history for trial in observations.trials)
        cost = Cost(self._space, observations.trials, encoding, self._tried) if timed else None

        def rate(points: Floats) -> Floats:
            inputs = self.encode(points)
            return acquisition(inputs) - (np.log(cost.seconds(points, inputs)) if cost else 0)

        # Stretching some draws puts values at the ends of ranges, which uniform draws never reach.
        drawn = encoding.draw(generator, _CANDIDATES)
        stretch = 3 * generator.random((_CANDIDATES, 1)) ** 2 * encoding.is_range
        points = encoding.snap(drawn + stretch * (drawn - 0.5))
        parents = np.vstack([self._points[np.argsort(-predicted)[:_PARENTS]], self.prior.best])
        earlier_best = self._filled(self.prior.best, generator)
        points = np.vstack([points, encoding.snap(earlier_best), self._near(parents, generator)])
        ratings = rate(points)
        closer = self._near(points[np.argsort(-ratings)[:_PARENTS]], generator)
        points, ratings = np.vstack([points, closer]), np.append(ratings, rate(closer))
        return map(encoding.choices, points[np.lexsort([-ratings, self._crowded(points, rng)])])

    def encode(self, points: Floats) -> Inputs:
        """The trends are a point's extremeness, and then what each earlier sweep predicts."""
        own = self.encoding.inputs(points)
        return own._replace(
            trends=np.hstack([own.trends, _HINT_WEIGHT_STD * self.prior.hints(own)])
        )

    def hints(self, choices: Sequence[Choices]) -> Floats | None:
        """What the earlier sweeps predict, on average, for each trial; None if there are none."""
        if not self.prior:
            return None
        self._catch_up(choices)
        return _mean_hint(self._tried)

    def fit(
        self, observations: Observations, rng: random.Random
    ) -> tuple[Acquisition, Floats] | None:
        """The acquisition function, and each trial's predicted rank. None if too little is known.

        The acquisition is the expected improvement times the chance of meeting the constraints.
        """
        self._catch_up(observations.choices)
        rows, epochs, tried = observations.rows, observations.epochs, self._tried
        starting = len(set(rows.tolist())) < _STARTUP_TRIALS
        if starting and not self.prior:
            return None
        targets, broken = ndtri(observations.ranks(rng)), observations.violations > 0
        if broken.any():
            # However well a trial scored beyond a limit, it promises no more than the best within.
            allowed = targets[observations.violations == 0]
            targets = np.minimum(targets, allowed.max() if len(allowed) else targets.min())
        results, epoch = tried.take(rows), int(epochs.max(initial=1))
        # Targets are ranks among these results, so hints count only relative to theirs.
        centre = _mean_hint(results).sum() / max(len(rows), 1)
        residuals = targets - _mean_hint(results) + centre
        model = GaussianProcess(
            self.encoding.owners, results, epochs, residuals, self.prior.relevance
        )
        predicted = model.mean(tried, epoch) + _mean_hint(tried) - centre
        to_beat = max(np.delete(predicted, rows[broken]), default=min(predicted, default=0))
        pending = tried.take(np.flatnonzero(observations.pending))
        within_limits = self._within_limits(observations) if broken.any() else lambda inputs: 0

        # Proposals range from refining the best trial to exploring. A warm start begins with
        # what the earlier sweeps favour.
        exploration = 0 if starting else rng.random()
        margin, factor = (
            exploration * _LARGEST_MARGIN,
            np.interp(exploration, (0, 1), _UNCERTAINTY_FACTORS),
        )

        def acquisition(inputs: Inputs) -> Floats:
            mean, deviation = model.predict(inputs, epoch, pending)
            lead = mean + _mean_hint(inputs) - centre - to_beat - margin
            improvement = np.log(deviation) + log_improvement(lead / (factor * deviation))
            return improvement + within_limits(inputs)

        return acquisition, predicted

    def _catch_up(self, choices: Sequence[Choices]) -> None:
        """Encode the new trials. A sweep's trials only grow in number, so the rest are kept."""
        if new := choices[len(self._points) :]:
            points = self.encoding.points(new)
            self._points = np.vstack([self._points, points])
            self._tried = Inputs(
                *map(np.vstack, zip(self._tried, self.encode(points), strict=True))
            )

    def _within_limits(self, observations: Observations) -> Acquisition:
        """The log of the chance to meet the constraints, or, until one has, to come the closest."""
        measured = ~np.isnan(observations.violations)
        margins = ndtri(quantiles(-observations.violations[measured]))
        needed = np.unique(margins)[-2:].mean()
        # Most constraints, such as on latency, do not depend on the epoch.
        epochs = np.ones_like(observations.epochs[measured])
        results = self._tried.take(observations.rows[measured])
        model = GaussianProcess(self.encoding.owners, results, epochs, margins)

        def chance(inputs: Inputs) -> Floats:
            margin, deviation = model.predict(inputs, 1)
            found: Floats = log_ndtr((margin - needed) / deviation)
            return found

        return chance

    def _filled(self, points: Floats, generator: np.random.Generator) -> Floats:
        return np.where(np.isnan(points), self.encoding.draw(generator, len(points)), points)

    def _near(self, parents: Floats, generator: np.random.Generator) -> Floats:
        """Change a few values of random parents. The others stay exact, to share cached stages."""
        encoding = self.encoding
        points = self._filled(generator.choice(parents, _CANDIDATES), generator)
        steps = generator.normal(0, _LARGEST_STEP, points.shape) * generator.random(
            (_CANDIDATES, 1)
        )
        moved = np.where(encoding.is_range, points + steps, encoding.draw(generator, _CANDIDATES))
        changed = generator.random(points.shape) < 3 / (points.shape[1] + 2)
        return encoding.snap(np.where(changed, moved, points))

    def _crowded(self, points: Floats, rng: random.Random) -> Floats:
        """Whether each point is so near a trial that it would measure little but noise."""
        # The share is random, so that some proposals may refine a good trial.
        share = _MOST_EXCLUDED * rng.uniform(0.3, 1) ** 3 / (len(self._points) + 1)
        spacing = share ** (1 / max(self.encoding.is_range.sum(), 1)) / 2
        new, tried = np.nan_to_num(points, nan=-1), np.nan_to_num(self._points, nan=-1)
        crowded: Floats = (cdist(new, tried, "chebyshev") < spacing).any(axis=1)
        return crowded


def _mean_hint(inputs: Inputs) -> Floats:
    """The mean of the earlier sweeps' predictions, or 0 if there are none."""
    hints = inputs.trends[:, 1:] / _HINT_WEIGHT_STD
    mean: Floats = hints.sum(axis=1) / max(hints.shape[1], 1)
    return mean


def log_improvement(z: Floats) -> Floats:
    """log E[max(0, z + N(0, 1))]. Far below 0 it would underflow, so its asymptote takes over."""
    near = np.maximum(z, -6)
    exact = np.log(near * ndtr(near) + np.exp(-(near**2) / 2) / np.sqrt(2 * np.pi))
    found: Floats = exact - (np.minimum(z, -6) ** 2 - 36) / 2
    return found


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
        results = encoding.inputs(points).take(observations.rows)
        # Exponential scores stress the best trials, where the new sweep should begin.
        targets = -np.log1p(-observations.ranks(random.Random(seed))) - 1
        # It has nothing to tell if its trials all scored alike, or look alike in this space.
        if not (len(targets) and np.ptp(targets) and np.ptp(results.features, axis=0).any()):
            return
        model = GaussianProcess(encoding.owners, results, np.ones_like(observations.rows), targets)
        self._models.append((model, float(model.mean(results, 1).mean())))
        best = observations.rows[np.argsort(-targets, kind="stable")[:_EARLIER_BEST]]
        self.best = np.vstack([self.best, points[best]])


class Cost:
    """Predicts a trial's time: an average number of epochs, plus the stages that are not cached.

    `inputs` encodes `trials`, of which at least one must have ended an epoch.
    """

    def __init__(
        self, space: Space, trials: Sequence[Trial], encoding: Encoding, inputs: Inputs
    ) -> None:
        self._tree, self._encoding = space.tree, encoding
        self._stages: Sequence[Sequence[str]] = space.capabilities.stage_params
        measured = np.flatnonzero([trial.epochs for trial in trials])
        timed = [trials[row] for row in measured.tolist()]
        logs = np.log([max(trial.seconds / trial.epochs, 1e-6) for trial in timed])
        self._centre, self._spread = logs.mean(), logs.std() or 1
        targets = (logs - self._centre) / self._spread
        self._epoch = GaussianProcess(
            encoding.owners, inputs.take(measured), np.ones_like(measured), targets
        )
        self._epochs = np.mean([trial.epochs for trial in timed])

        # Each trial's setup is the sum of the stages that it was the first to need.
        self._cached: set[tuple[int, str]] = set()
        built = []
        for trial in trials:
            built.append(self._to_build(trial.params))
            if trial.history or not trial.failure:
                self._cached.update(self._keys(trial.params))
        self._prices = nnls(np.array(built)[measured], [t.setup_seconds for t in timed])[0]
        if len(self._stages) and np.array(built)[measured].all():
            # Nothing has been shared yet, so what the setup was spent on is unknown.
            self._prices = np.append(
                0, [self._prices.sum() / len(self._stages)] * len(self._stages)
            )

    def seconds(self, points: Floats, inputs: Inputs) -> Floats:
        epoch = np.exp(self._centre + self._spread * self._epoch.mean(inputs, 1))
        candidates = map(self._encoding.choices, points)
        builds = [self._to_build(to_params(self._tree, choices)) for choices in candidates]
        total: Floats = self._epochs * epoch + np.array(builds) @ self._prices
        return total

    def _to_build(self, params: dict[str, Any]) -> list[float]:
        """1 for what every setup does, then 1 or 0 for each stage."""
        return [1, *(float(key not in self._cached) for key in self._keys(params))]

    def _keys(self, params: dict[str, Any]) -> list[tuple[int, str]]:
        return [
            (index, repr([_look_up(params, key) for key in keys]))
            for index, keys in enumerate(self._stages)
        ]


def _look_up(params: Any, dotted: str) -> Any:
    """None for a key that is left at its default. A bare name stands for all that is below it."""
    for key in dotted.split("."):
        if isinstance(params, dict):
            params = params.get(key)
    return params
