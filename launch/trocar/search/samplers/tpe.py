"""The `tpe` sampler."""

import random
from collections.abc import Iterator, Sequence

import numpy as np
import optuna

from trocar.search.observations import Observations
from trocar.search.order import best_first
from trocar.store.record import distribution
from trocar_spaces import Space
from trocar_spaces.tree import Choices, Dimension, Label, Range, choose, dimensions


class TpeSampler:
    """Optuna's tree-structured Parzen estimator, told the rank of each trial's latest result.

    It reads only finished trials, so it is shown a study in which the paused ones have finished.
    """

    def __init__(self, space: Space, earlier: Sequence[Observations]) -> None:
        self._tree = space.tree
        self._distributions = {node.name: distribution(node) for node, _ in dimensions(space.tree)}

    def propose(self, observations: Observations, rng: random.Random) -> Iterator[Choices]:
        study = optuna.create_study(sampler=optuna.samplers.TPESampler(seed=rng.getrandbits(32)))
        latest = observations.latest()
        violations = np.nan_to_num(latest.violations, nan=np.inf)
        order = best_first(np.column_stack([-violations, latest.gains]))
        for rank, row in enumerate(latest.rows[order]):
            choices = observations.choices[row]
            active = {name: self._distributions[name] for name in choices}
            study.add_trial(optuna.create_trial(params=choices, distributions=active, value=rank))
        trial = study.ask()

        def suggest(node: Dimension) -> Label:
            if not isinstance(node, Range):
                return trial.suggest_categorical(node.name, list(node.options))
            if node.integer:
                return trial.suggest_int(node.name, int(node.low), int(node.high))
            return trial.suggest_float(node.name, node.low, node.high, log=node.log)

        yield choose(self._tree, suggest)
