"""The default sampler: expected improvement of the final score, under a forecast of it."""

import math
import random
import statistics
from collections.abc import Callable, Iterator, Sequence

import numpy as np
from scipy.spatial.distance import cdist
from scipy.special import log_ndtr, ndtr

from trocar.search.samplers import Forecasting
from trocar.search.samplers.cost import Cost
from trocar.search.samplers.encoding import Encoding
from trocar.search.samplers.forecast import Forecast, Forecaster, Inputs, Results
from trocar.search.samplers.gaussian_process import one_thread
from trocar.search.samplers.warm_start import WarmStart
from trocar.search.scores import Floats, Indices, Observations
from trocar_spaces import Space
from trocar_spaces.tree import Choices
from trocar_trainables.training.seeds import derive_seed

_STARTUP_TRIALS = 4
"""Until this many trials have a result, proposals are random, unless earlier sweeps inform them."""
_CANDIDATES, _PARENTS, _ROUNDS = 40, 4, 4
"""How many points are rated at a time, how many of the best are varied next, and how often."""
_DOUBT = 1.4
"""What the forecast's uncertainty is multiplied by, as it takes its own settings for certain."""
_RANDOM_TRIALS = 16
"""Where trials can be stopped early, the n-th is drawn at random with a chance of √(this / n)."""


class GaussianProcessSampler(Forecasting):
    """Proposes what promises the most at full length, and says which trials do."""

    def __init__(self, space: Space, earlier: Sequence[Observations]) -> None:
        self._space, self._rungs = space, len(space.rungs)
        self._encoding = encoding = Encoding(space.tree)
        self._earlier = WarmStart(encoding, earlier, self._rungs)
        self._scores = Forecaster(encoding, self._rungs, self._earlier.kernel)
        self._margins, self._times = Forecaster(encoding, 1), Forecaster(encoding, 1)
        self._points = encoding.points([])
        self._tried = self._earlier.encode(self._points)
        self._latest: tuple[bytes, Forecast, Floats] | None = None

    @one_thread()
    def propose(self, observations: Observations, rng: random.Random) -> Iterator[Choices]:
        """Rate random points and neighbours of the best trials, then neighbours of the best."""
        generator, encoding = np.random.default_rng(rng.getrandbits(64)), self._encoding
        points = encoding.snap(generator.random((_CANDIDATES, len(encoding.options))))
        if (fitted := self._fit(observations)) is None:
            return map(encoding.choices, points)
        forecast, (finals, _) = fitted
        rows, margins = _margins(observations.latest())
        chance, counting = self._chance_to_count(rows, margins), rows[margins == 0]
        # With nothing to beat, the expected improvement is the expected score.
        hopeless = min(finals, default=0) - 10 * forecast.rungs[-1].unit
        to_beat, explores = max(finals[counting], default=hopeless), self._explores(forecast, rng)
        cost, trials = None, observations.trials
        if self._space.budget.hours and any(trial.history for trial in trials):
            cost = Cost(self._space, trials, encoding, self._tried.bare(), self._times)

        def rate(points: Floats) -> Floats:
            inputs = self._earlier.encode(points)
            if explores:
                gain = generator.gumbel(size=len(points))
            else:
                mean, deviation = forecast.predict(inputs)
                gain = np.log(deviation) + log_improvement((mean - to_beat) / (_DOUBT * deviation))
                if cost:
                    # Of two trials that promise next to nothing, the quicker is the better.
                    gain = np.logaddexp(gain, math.log(forecast.rungs[-1].unit / 1000))
            seconds = cost.seconds(points, inputs.bare()) if cost else 1
            return gain + chance(inputs.bare()) - np.log(seconds)

        points = np.vstack([points, encoding.snap(self._filled(self._earlier.best, generator))])
        ratings = rate(points)
        parents = self._points[counting[np.argsort(-finals[counting])[:_PARENTS]]]
        for _ in range(0 if explores else _ROUNDS):
            near = self._near(parents if len(parents) else points, generator)
            points, ratings = np.vstack([points, near]), np.append(ratings, rate(near))
            parents = points[np.argsort(-ratings)[:_PARENTS]]
        # A candidate that all but repeats a trial would measure little but noise.
        gaps = cdist(*(np.nan_to_num(p, nan=-1) for p in (points, self._points)), "chebyshev")
        repeats = (gaps < 1 / (len(self._points) + 1)).any(axis=1)
        return map(encoding.choices, points[np.lexsort([-ratings, repeats])])

    @one_thread()
    def finals(self, observations: Observations) -> Floats | None:
        """The means and the deviations of the trials' final scores. None if too little is known."""
        fitted = self._fit(observations)
        return fitted and fitted[1]

    def _explores(self, forecast: Forecast, rng: random.Random) -> bool:
        """Whether to draw at random. A short trial is cheap, and may find what the model cannot.

        Earlier sweeps have done this already, as far as they can be trusted.
        """
        trials = len(self._points)
        is_cheap = self._rungs > 1 and trials < self._space.trials / 4
        trust = forecast.rungs[0].factors[2:].sum().clip(0, 1)
        chance = (1 - trust) * math.sqrt(_RANDOM_TRIALS / max(trials, _RANDOM_TRIALS))
        return is_cheap and rng.random() < chance

    def _fit(self, observations: Observations) -> tuple[Forecast, Floats] | None:
        if new := observations.choices[len(self._points) :]:
            points = self._encoding.points(new)
            self._points = np.vstack([self._points, points])
            both = zip(self._tried, self._earlier.encode(points), strict=True)
            self._tried = Inputs(*map(np.concatenate, both))
        rng = random.Random(derive_seed(self._space.search.seed, "forecast", len(self._points)))
        results = Results.of(observations, rng)
        if np.count_nonzero(results.rungs == 0) < _STARTUP_TRIALS and not self._earlier:
            return None
        content = b"".join(field.tobytes() for field in (*results, observations.pending))
        if not self._latest or self._latest[0] != content:
            pending = np.flatnonzero(observations.pending)
            forecast = self._scores.fit(self._tried, results, pending)
            finals = np.array(forecast.predict(self._tried, forecast.scores))
            self._latest = content, forecast, finals
        return self._latest[1:]

    def _chance_to_count(self, rows: Indices, margins: Floats) -> Callable[[Inputs], Floats]:
        """The log of the chance not to fail and to meet the constraints, or to come the closest."""
        if not margins.any():
            return lambda inputs: np.zeros(1)
        forecast = self._margins.fit(self._tried.bare(), Results(rows, 0 * rows, margins))
        needed = np.unique(forecast.scores[rows, 0])[-2:].mean()
        (rung,) = forecast.rungs

        def chance(inputs: Inputs) -> Floats:
            margin, deviation = forecast.predict(inputs)
            deviation = np.hypot(deviation, rung.unit * math.sqrt(rung.kernel.noise))
            # Scores often rise right up to a cliff, and no gain beyond it outweighs a likely fall.
            lead = (margin - needed) / deviation
            found: Floats = log_ndtr(lead) + 1e4 * np.minimum(lead - _DOUBT, 0)
            return found

        return chance

    def _filled(self, points: Floats, generator: np.random.Generator) -> Floats:
        return np.where(np.isnan(points), generator.random(points.shape), points)

    def _near(self, parents: Floats, generator: np.random.Generator) -> Floats:
        """Change a few values of random parents. The others stay exact, to share cached stages."""
        encoding, each = self._encoding, (_CANDIDATES, 1)
        points = self._filled(generator.choice(parents, _CANDIDATES), generator)
        next_option = (encoding.options > 0) / np.maximum(encoding.options, 1)
        sizes = np.maximum(10 ** generator.uniform(-1.4, -0.2, each), next_option)
        steps, draws = generator.normal(points, sizes), generator.random(points.shape)
        moved = np.where(encoding.is_number, steps, draws)
        share = generator.uniform(1, max(points.shape[1] / 2, 2), each) / points.shape[1]
        return encoding.snap(np.where(generator.random(points.shape) < share, moved, points))


def _margins(latest: Observations) -> tuple[Indices, Floats]:
    """Trials, and 0 for each that counts, -2 if it failed, and between if it broke a constraint.

    A trial says nothing of safety until it has trained for longer than failures usually last.
    """
    lasted = [trial.epochs for trial in latest.trials if trial.failure] or [0]
    is_tested = latest.epochs > min(statistics.median(lasted), latest.rungs[-1] - 1)
    order = np.argsort(latest.rows)
    order = order[(is_tested | (latest.violations != 0))[order]]
    violations = latest.violations[order]
    margins = np.nan_to_num(-np.sign(violations) - violations / (1 + violations), nan=-2)
    return latest.rows[order], margins


def log_improvement(z: Floats) -> Floats:
    """log E[max(0, z + N(0, 1))]. Far below 0 it would underflow, so its asymptote takes over."""
    near = np.maximum(z, -6)
    exact = np.log(near * ndtr(near) + np.exp(-(near**2) / 2) / np.sqrt(2 * np.pi))
    found: Floats = exact - (np.minimum(z, -6) ** 2 - 36) / 2
    return found
