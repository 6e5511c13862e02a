"""How long a configuration would take to try."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import nnls

from trocar.search.samplers.encoding import Floats
from trocar.search.samplers.gaussian_process import GaussianProcess
from trocar.search.scores import Scores
from trocar_spaces import Space
from trocar_spaces.tree import Choices, to_params


class Cost:
    """The epochs that a trial gets on average, plus its setup, in which cached stages are free.

    `rows` encodes the trials of `scores`, of which at least one must have ended an epoch.
    """

    def __init__(
        self, space: Space, scores: Scores, owners: NDArray[np.intp], rows: Floats
    ) -> None:
        self._tree, self._columns = space.tree, len(owners)
        self._stages: Sequence[Sequence[str]] = space.capabilities.stage_params
        measured = scores.epochs > 0
        logs = np.log(np.maximum(scores.epoch_seconds[measured], 1e-6))
        self._centre, self._spread = logs.mean(), logs.std() or 1
        self._epoch = GaussianProcess(
            owners, rows[measured, : self._columns], (logs - self._centre) / self._spread
        )
        self._epochs = scores.epochs[measured].mean()

        # Each trial's setup is the sum of the stages that it was the first to need.
        self._cached: set[tuple[int, str]] = set()
        built = []
        for trial in scores.trials:
            built.append(self._to_build(trial.params))
            if trial.history or not trial.failure:
                self._cached.update(self._keys(trial.params))
        self._prices = nnls(np.array(built)[measured], scores.setup_seconds[measured])[0]
        if len(self._stages) and np.array(built)[measured].all():
            # Nothing has been shared yet, so what the setup was spent on is unknown.
            self._prices = np.append(
                0, [self._prices.sum() / len(self._stages)] * len(self._stages)
            )

    def seconds(self, candidates: Sequence[Choices], rows: Floats) -> Floats:
        epoch = np.exp(self._centre + self._spread * self._epoch.mean(rows[:, : self._columns]))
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
