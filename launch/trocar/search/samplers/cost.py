"""Predicting how long a configuration would train, for a budget of hours."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy.optimize import nnls

from trocar.search.samplers.encoding import Encoding
from trocar.search.samplers.forecast import Forecaster, Inputs, Results
from trocar.search.scores import Floats
from trocar.store.trial import Trial
from trocar_spaces import Space
from trocar_spaces.tree import to_params


class Cost:
    """Predicts a trial's time: an average number of epochs, plus the stages that are not cached.

    `inputs` encodes `trials`, of which at least one must have ended an epoch.
    """

    def __init__(
        self,
        space: Space,
        trials: Sequence[Trial],
        encoding: Encoding,
        inputs: Inputs,
        forecaster: Forecaster,
    ) -> None:
        self._tree, self._encoding = space.tree, encoding
        self._stages: Sequence[Sequence[str]] = space.capabilities.stage_params
        measured = np.flatnonzero([trial.epochs for trial in trials])
        timed = [trials[row] for row in measured.tolist()]
        logs = np.log([max(trial.seconds / trial.epochs, 1e-6) for trial in timed])
        self._epoch = forecaster.fit(inputs, Results(measured, 0 * measured, logs))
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
        epoch = np.exp(self._epoch.predict(inputs)[0])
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
