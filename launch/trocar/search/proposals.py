"""Choosing the next configuration."""

import random
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import count as naturals

import numpy as np
import optuna

from trocar.search.order import best_first
from trocar.search.samplers.cost import Cost
from trocar.search.samplers.encoding import Floats
from trocar.search.samplers.gaussian_process import one_thread
from trocar.search.samplers.rank_gp import Sampler
from trocar.search.samplers.warm_start import translate
from trocar.search.scores import Scores
from trocar.store.record import Record
from trocar_spaces.tree import (
    Choices,
    Dimension,
    Label,
    choose,
    combinations,
    count,
    sample,
)
from trocar_spaces.validation import param_problems
from trocar_trainables.common.seeds import derive_seed

_DRAWS = 1000
"""Random configurations that may turn out tried or invalid before the space counts as used up."""
_MOST_LISTED = 100_000
"""A finite space up to this size is then gone through in order, to find the last ones."""


class Proposer:
    """Proposes valid configurations that the record does not hold yet."""

    def __init__(self, record: Record, earlier: Sequence[Record] = ()) -> None:
        self._record, self._space, self._earlier = record, record.space, earlier
        self._tried: set[frozenset[tuple[str, Label]]] = set()
        self._seen = 0
        self._exhausted = False
        # What these have yielded is in the record or invalid, so they are never rewound.
        self._fixed = self._grid() if self._space.is_grid else self._starts()
        self._listed = combinations(self._space.tree)

    @cached_property
    def _uses_gp(self) -> bool:
        space = self._space
        return space.search.sampler == "gp" and not space.is_grid and count(space.tree) > 1

    @cached_property
    def sampler(self) -> Sampler:
        tree = self._space.tree
        return Sampler(tree, self._space.search.seed, [translate(r, tree) for r in self._earlier])

    def hints(self, scores: Scores) -> Floats | None:
        """What earlier sweeps expected of each trial; None without a warm start."""
        if self._uses_gp and self.sampler.prior:
            return self.sampler.hints(scores.observations())
        return None

    def propose(self, scores: Scores) -> Choices | None:
        """None if the space is exhausted. The caller adds the proposal to the record."""
        self._tried.update(frozenset(t.choices.items()) for t in scores.trials[self._seen :])
        self._seen = len(scores.trials)
        for choices in () if self._exhausted else self.candidates(scores):
            if frozenset(choices.items()) not in self._tried and self._is_valid(choices):
                return choices
        self._exhausted = True
        return None

    def candidates(self, scores: Scores) -> Iterator[Choices]:
        """Most wanted first. Some may be tried or invalid."""
        space = self._space
        # `yield from` would close these iterators along with this one.
        while (choices := next(self._fixed, None)) is not None:
            yield choices
        if space.is_grid:
            return
        seed = derive_seed(space.search.seed, "proposal", len(scores.trials))
        if self._uses_gp:
            yield from self._gp(scores)
        if space.search.sampler == "tpe":
            yield from self._tpe(scores, seed)
        rng = random.Random(seed)
        yield from (sample(space.tree, rng) for _ in range(_DRAWS))
        if count(space.tree) <= _MOST_LISTED:
            while (choices := next(self._listed, None)) is not None:
                yield choices

    def _is_valid(self, choices: Choices) -> bool:
        return not param_problems(self._space, choices)

    def _starts(self) -> Iterator[Choices]:
        space = self._space
        recipe = space.locate({})
        if space.complete(recipe) == recipe:
            yield recipe
        yield from (space.complete(space.locate(start)) for start in space.search.start)

    def _grid(self) -> Iterator[Choices]:
        """Each cell once, and again only if `budget.trials` asks for more than there are."""
        tree = self._space.tree
        further = self._space.trials > count(tree, grid_only=True)
        barren = 0
        for lap in naturals() if further else [0]:
            tried = len(self._tried)
            for cell in combinations(tree, grid_only=True):
                draws = (self._fill(cell, lap, attempt) for attempt in range(30))
                if (choices := next(filter(self._is_valid, draws), None)) is not None:
                    yield choices
            barren = 0 if len(self._tried) > tried else barren + 1
            if barren > len(self._tried) + _DRAWS:
                return

    def _fill(self, cell: Choices, lap: int, attempt: int) -> Choices:
        """What else is searched is drawn alike for all cells, to keep their comparison fair."""

        def pick(node: Dimension) -> Label:
            if node.name in cell:
                return cell[node.name]
            rng = random.Random(derive_seed(self._space.search.seed, node.name, lap, attempt))
            return sample(node, rng)[node.name]

        return choose(self._space.tree, pick)

    @one_thread()
    def _gp(self, scores: Scores) -> list[Choices]:
        observations = scores.observations()
        if not (self._space.budget.hours and scores.epochs.any()):
            return self.sampler.propose(observations)
        cost = Cost(
            self._space, scores, self.sampler.encoding.owners, self.sampler.rows(observations)
        )
        return self.sampler.propose(observations, cost.seconds)

    def _tpe(self, scores: Scores, seed: int) -> Iterator[Choices]:
        """TPE reads only finished trials, so it is shown a study in which paused ones are."""
        distributions = self._record.distributions
        study = optuna.create_study(sampler=optuna.samplers.TPESampler(seed=seed))
        scored = np.flatnonzero(scores.scored)
        order = [*scored[best_first(scores.best[scored])], *np.flatnonzero(scores.failed)]
        for rank, row in enumerate(order):
            choices = scores.trials[row].choices
            active = {name: distributions[name] for name in choices}
            study.add_trial(optuna.create_trial(params=choices, distributions=active, value=rank))
        asked = study.ask()
        yield choose(self._space.tree, lambda n: asked._suggest(n.name, distributions[n.name]))
