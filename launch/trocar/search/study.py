"""The default sampler behind Optuna's interface, for studies that are not trocar sweeps."""

import math
import random
from typing import Any

import numpy as np
from optuna import Study
from optuna.distributions import BaseDistribution
from optuna.samplers import BaseSampler, RandomSampler
from optuna.study import StudyDirection
from optuna.trial import FrozenTrial, TrialState

from trocar.search.samplers.rank_gp import GaussianProcessSampler
from trocar.search.scores import Observations
from trocar.store.record import distribution
from trocar_spaces.space import Search, Space
from trocar_spaces.tree import Choices, dimensions
from trocar_trainables.training.seeds import derive_seed


class RankGPSampler(BaseSampler):
    """trocar's `gp` sampler, for any Optuna study.

    The objective suggests each value under its dotted name, such as `loss.ohem.threshold`, and with
    the same bounds. Pruned and running trials count with the values that they have reported.

    Args:
        params: What to search, written as in a space file.
        seed: Of the proposals.

    Raises:
        InputError: `params` is not valid.
    """

    def __init__(self, params: dict[str, Any], seed: int = 0) -> None:
        self._space = Space(name="study", pipeline="", params=params, search=Search(seed=seed))
        self._distributions = {n.name: distribution(n) for n, _ in dimensions(self._space.tree)}
        self._independent = RandomSampler(seed)

    def infer_relative_search_space(
        self, study: Study, trial: FrozenTrial
    ) -> dict[str, BaseDistribution]:
        return self._distributions

    def sample_relative(
        self, study: Study, trial: FrozenTrial, search_space: dict[str, BaseDistribution]
    ) -> Choices:
        others = [t for t in study.get_trials(deepcopy=False) if t.number != trial.number]
        signs = [1 if way == StudyDirection.MAXIMIZE else -1 for way in study.directions]
        tried = [
            {name: t.params[name] for name in t.params if name in search_space} for t in others
        ]
        rng = random.Random(derive_seed(self._space.search.seed, "proposal", trial.number))
        observations = _observe(others, tried, signs)
        budget = self._space.budget.model_copy(update={"epochs": observations.rungs[-1]})
        sampler = GaussianProcessSampler(self._space.model_copy(update={"budget": budget}), [])
        candidates = list(sampler.propose(observations, rng))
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


def _observe(trials: list[FrozenTrial], tried: list[Choices], signs: list[int]) -> Observations:
    """Each value that a trial has reported counts as one epoch."""
    curves = [
        [signs[0] * v for _, v in sorted(t.intermediate_values.items()) if not math.isnan(v)]
        for t in trials
    ]
    longest = max([1, *map(len, curves)])
    rungs = [*(3**power for power in range(12) if 3**power < longest), longest]
    results: list[tuple[int, int, list[float]]] = []
    for row, (trial, curve) in enumerate(zip(trials, curves, strict=True)):
        found = {rung: [max(curve[:rung])] for rung in rungs if rung <= len(curve)}
        if trial.state == TrialState.FAIL:
            found = {1: [-math.inf] * len(signs)}
        elif trial.state == TrialState.COMPLETE:
            final = [sign * value for sign, value in zip(signs, trial.values, strict=True)]
            found = dict.fromkeys(rungs, final) | found | {longest: final}
        results += [(row, epoch, each) for epoch, each in found.items()]
    rows = np.array([row for row, _, _ in results], dtype=int)
    gains = np.reshape([each for _, _, each in results], (len(results), len(signs)))
    return Observations(
        tried,
        ~np.isin(np.arange(len(trials)), rows),
        rows,
        np.array([epoch for _, epoch, _ in results], dtype=int),
        gains,
        np.where(np.isfinite(gains[:, 0]), 0, np.nan),
        rungs=rungs,
    )
