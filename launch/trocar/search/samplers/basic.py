"""The samplers without a model of our own: `random`, `grid` and `tpe`."""

import itertools
import random
from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np

# Otherwise they are first imported by a proposal, while the mirror's thread imports MLflow.
import numpy.ma
import numpy.random
import optuna

from trocar.search.scores import Observations, best_first
from trocar.store.record import distribution
from trocar_spaces import Space
from trocar_spaces.tree import (
    Choices,
    Dimension,
    Label,
    Range,
    choose,
    dimensions,
    sample,
)
from trocar_spaces.validation import param_problems
from trocar_trainables.training.seeds import derive_seed

_ATTEMPTS = 30
"""How many draws of a cell's other values may be invalid before the cell is skipped."""
_CONDITION_ATTEMPTS = 2000
"""The same under conditions, where it is known that some draw meets them."""
_TPE_ATTEMPTS = 10
"""How many suggestions are asked for, where conditions may rule some out."""
_IDLE_PASSES = 1000
"""How many passes over the grid may add no trial before the space counts as used up."""


class RandomSampler:
    """Draws each value independently, and uniformly on its own scale."""

    def __init__(self, space: Space, earlier: Sequence[Observations]) -> None:
        self._tree = space.tree

    def propose(self, observations: Observations, rng: random.Random) -> Iterator[Choices]:
        while True:
            yield sample(self._tree, rng)


class GridSampler:
    """Gives each cell once, and again only if `budget.trials` asks for more than there are."""

    def __init__(self, space: Space, earlier: Sequence[Observations]) -> None:
        self._space = space
        self._trials = 0
        self._remaining = self._passes()

    def propose(self, observations: Observations, rng: random.Random) -> Iterator[Choices]:
        self._trials = len(observations.choices)
        # `yield from` would close the stored iterator along with this one.
        while (choices := next(self._remaining, None)) is not None:
            yield choices

    def _passes(self) -> Iterator[Choices]:
        space, idle = self._space, 0
        attempts = _CONDITION_ATTEMPTS if space.conditions else _ATTEMPTS
        for number in itertools.count() if space.trials > len(space.cells) else [0]:
            before = self._trials
            for cell in space.cells:
                draws = (self._fill(cell, number, attempt) for attempt in range(attempts))
                yield from itertools.islice((c for c in draws if not param_problems(space, c)), 1)
            idle = 0 if self._trials > before else idle + 1
            # After a resume, the passes that the record already holds add no trial either.
            if idle > self._trials + _IDLE_PASSES:
                return

    def _fill(self, cell: Choices, number: int, attempt: int) -> Choices:
        """Draw what else is searched. All cells of a pass get the same, to compare them fairly."""

        def pick(node: Dimension) -> Label:
            if node.name in cell:
                return cell[node.name]
            rng = random.Random(derive_seed(self._space.search.seed, node.name, number, attempt))
            return sample(node, rng)[node.name]

        return choose(self._space.tree, pick)


class TpeSampler:
    """Optuna's tree-structured Parzen estimator, told the rank of each trial's latest result.

    It reads only finished trials, so it is shown a study in which the paused ones have finished.
    """

    def __init__(self, space: Space, earlier: Sequence[Observations]) -> None:
        self._tree = space.tree
        self._attempts = _TPE_ATTEMPTS if space.conditions else 1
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
        for _ in range(self._attempts):
            yield choose(self._tree, partial(_suggest, study.ask()))


def _suggest(trial: optuna.Trial, node: Dimension) -> Label:
    if not isinstance(node, Range):
        return trial.suggest_categorical(node.name, list(node.options))
    if node.integer:
        return node.nearest(
            trial.suggest_int(node.name, int(node.low), int(node.high), log=node.log)
        )
    return node.nearest(trial.suggest_float(node.name, node.low, node.high, log=node.log))
