"""The default sampler behind Optuna's interface, for studies that are not trocar sweeps."""

import math
from typing import Any

import numpy as np
from optuna import Study
from optuna.distributions import BaseDistribution
from optuna.samplers import BaseSampler, RandomSampler
from optuna.study import StudyDirection
from optuna.trial import FrozenTrial, TrialState

from trocar.search.observations import Observations
from trocar.search.samplers.rank_gp import Sampler
from trocar.store.record import distribution
from trocar_spaces.grammar import parse_params
from trocar_spaces.tree import Choices, dimensions


class RankGPSampler(BaseSampler):
    """Searches `params`, written as in a space file.

    The objective suggests each value under its dotted name, such as `loss.ohem.threshold`, and with
    the same bounds. Pruned and running trials count with the best value that they have reported.
    """

    def __init__(self, params: dict[str, Any], seed: int = 0) -> None:
        self._tree, self._seed = parse_params(params), seed
        self._space = {node.name: distribution(node) for node, _ in dimensions(self._tree)}
        self._independent = RandomSampler(seed)

    def infer_relative_search_space(
        self, study: Study, trial: FrozenTrial
    ) -> dict[str, BaseDistribution]:
        return self._space

    def sample_relative(
        self, study: Study, trial: FrozenTrial, search_space: dict[str, BaseDistribution]
    ) -> Choices:
        others = [t for t in study.get_trials(deepcopy=False) if t.number != trial.number]
        signs = [1 if way == StudyDirection.MAXIMIZE else -1 for way in study.directions]
        tried = [
            {name: t.params[name] for name in t.params if name in search_space} for t in others
        ]
        observations = Observations(
            tried,
            np.reshape([_gains(t, signs) for t in others], (len(others), len(signs))),
            np.zeros(len(others)),
            np.array([t.state == TrialState.FAIL for t in others], dtype=bool),
        )
        candidates = Sampler(self._tree, self._seed).propose(observations)
        # Optuna cannot be told that a space is used up, so only then is a configuration repeated.
        return next((choices for choices in candidates if choices not in tried), candidates[0])

    def sample_independent(
        self,
        study: Study,
        trial: FrozenTrial,
        param_name: str,
        param_distribution: BaseDistribution,
    ) -> Any:
        return self._independent.sample_independent(study, trial, param_name, param_distribution)


def _gains(trial: FrozenTrial, signs: list[int]) -> list[float]:
    if trial.state == TrialState.COMPLETE:
        return [sign * value for sign, value in zip(signs, trial.values, strict=True)]
    reported = (signs[0] * v for v in trial.intermediate_values.values() if not math.isnan(v))
    return [max(reported, default=math.nan)] * len(signs)
