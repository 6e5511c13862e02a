"""What earlier sweeps say about a configuration."""

import random
from collections.abc import Sequence

import numpy as np

from trocar.search.samplers.encoding import Encoding
from trocar.search.samplers.forecast import Forecast, Forecaster, Inputs, Results
from trocar.search.samplers.gaussian_process import Kernel, one_thread
from trocar.search.scores import Floats, Observations

_BEST = 10
"""How many of an earlier sweep's best configurations become candidates."""


class WarmStart:
    """A forecast from each earlier sweep that has something to tell. It is false if none has.

    The sweeps are given in the new space's terms, so their choices may have gaps.
    """

    def __init__(self, encoding: Encoding, earlier: Sequence[Observations], rungs: int) -> None:
        self._encoding, self._rungs = encoding, rungs
        self._forecasts: list[Forecast] = []
        self.best = encoding.points([])
        """The points of each sweep's best configurations."""
        for observations in earlier:
            self._learn(observations)

    def __bool__(self) -> bool:
        return bool(self._forecasts)

    @property
    def kernel(self) -> Kernel | None:
        """Expects the same dimensions to matter as in the first sweep."""
        return self._forecasts[0].rungs[0].kernel.handed_on() if self else None

    def encode(self, points: Floats) -> Inputs:
        """Earlier rungs stand for the new ones in order, and the last new one takes the rest."""
        inputs = Inputs.of(self._encoding, points)
        hints = np.zeros((len(points), self._rungs, len(self._forecasts)))
        for sweep, forecast in enumerate(self._forecasts):
            bare = inputs.bare(len(forecast.rungs))
            for rung in forecast.rungs:
                hints[:, min(rung.level, self._rungs - 1), sweep] += rung.addition(bare)[0]
        return inputs._replace(hints=hints)

    @one_thread()
    def _learn(self, sweep: Observations) -> None:
        results, points = Results.of(sweep, random.Random(0)), self._encoding.points(sweep.choices)
        trials = Inputs.of(self._encoding, points).bare(len(sweep.rungs))
        features = trials.features[results.rows]
        # It has nothing to tell if its trials all scored alike, or look alike in this space.
        if len(features) and np.ptp(results.scores) and np.ptp(features, axis=0).any():
            forecast = Forecaster(self._encoding, len(sweep.rungs)).fit(trials, results)
            finals, _ = forecast.predict(trials, forecast.scores)
            self.best = np.vstack([self.best, points[np.argsort(-finals, kind="stable")[:_BEST]]])
            self._forecasts.append(forecast)
