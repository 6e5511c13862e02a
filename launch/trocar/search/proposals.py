"""Choosing the next configuration."""

import random
from collections.abc import Iterator

import optuna

from trocar.record.record import Record
from trocar_spaces.tree import Choices, Dimension, Label, choose, combinations, count, sample
from trocar_spaces.validation import param_problems
from trocar_trainables.seeds import derive_seed


class Proposer:
    """Proposes valid configurations that the record does not hold yet."""

    def __init__(self, record: Record) -> None:
        self._record = record
        self._space = record.space

    def propose(self) -> Choices | None:
        """None if the space is exhausted."""
        tried = {frozenset(trial.choices.items()) for trial in self._record.trials}
        for choices in self._candidates():
            if frozenset(choices.items()) not in tried and not param_problems(self._space, choices):
                return choices
        return None

    def _candidates(self) -> Iterator[Choices]:
        space = self._space
        if space.is_grid:
            yield from self._grid()
            return
        recipe = space.locate({})
        if space.complete(recipe) == recipe:
            yield recipe
        yield from (space.complete(space.locate(start)) for start in space.search.start)
        seed = derive_seed(space.search.seed, "proposal", len(self._record.trials))
        if space.search.sampler == "tpe":
            yield self._tpe(seed)
        rng = random.Random(seed)
        yield from (sample(space.tree, rng) for _ in range(200))
        if count(space.tree) < 100_000:
            yield from combinations(space.tree)

    def _grid(self) -> Iterator[Choices]:
        """Each cell once. What else is searched is drawn once for all cells, to keep them fair."""
        tree = self._space.tree
        for lap in range(len(self._record.trials) + 1):
            for cell in combinations(tree, grid_only=True):

                def pick(node: Dimension, cell: Choices = cell, lap: int = lap) -> Label:
                    rng = random.Random(derive_seed(self._space.search.seed, node.name, lap))
                    return cell[node.name] if node.name in cell else sample(node, rng)[node.name]

                yield choose(tree, pick)

    def _tpe(self, seed: int) -> Choices:
        """TPE reads only finished trials, so it is shown a study in which paused ones are."""
        goal, distributions = self._record.goal, self._record.distributions
        study = optuna.create_study(sampler=optuna.samplers.TPESampler(seed=seed))
        ended = [trial for trial in self._record.searched if trial.history or trial.failure]
        ended.sort(key=lambda t: goal.merit(t.best_metrics(goal)) if t.scored else (), reverse=True)
        for rank, trial in enumerate(ended):
            active = {name: distributions[name] for name in trial.choices}
            study.add_trial(
                optuna.create_trial(params=trial.choices, distributions=active, value=rank)
            )
        asked = study.ask()
        return choose(self._space.tree, lambda n: asked._suggest(n.name, distributions[n.name]))
