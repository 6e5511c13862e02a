"""Choosing the next configuration: starting points, then the sampler's, and never one twice."""

import random
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice
from typing import cast

import numpy as np

from trocar.search.samplers import Forecasting, find_sampler
from trocar.search.scores import Floats, Observations, Scores
from trocar.store.record import Record
from trocar_spaces.conditions import MOST_LISTED
from trocar_spaces.matching import locate
from trocar_spaces.tree import Choices, Label, Node, Range, combinations, count, dimensions, sample
from trocar_spaces.validation import param_problems
from trocar_trainables import InputError
from trocar_trainables.training.seeds import derive_seed

_DRAWS = 1000
"""How many candidates are taken from the sampler, and then at random, for one proposal."""


class Proposer:
    """Proposes valid configurations that the record does not hold yet."""

    def __init__(self, record: Record, earlier: Sequence[Record] = ()) -> None:
        self._space = space = record.space
        self._dimensions = {node.name: node for node, _ in dimensions(space.tree)}
        self.sampler = find_sampler(space)(space, [_translate(r, space.tree) for r in earlier])
        self._tried: set[frozenset[tuple[str, Label]]] = set()
        self._seen = 0
        self._exhausted = False
        # What these have yielded is in the record or invalid, so they are never rewound.
        self._starts = self._starting_points()
        self._listed = combinations(space.tree)

    def starts(self) -> list[Choices]:
        """The starting points that may be trained. A grid has none."""
        return [] if self._space.is_grid else list(filter(self._is_valid, self._starting_points()))

    def finals(self, scores: Scores) -> Floats | None:
        """The means and the deviations of the trials' final scores, if the sampler forecasts."""
        if isinstance(self.sampler, Forecasting):
            return self.sampler.finals(scores.observations(scores.failed))
        return None

    def propose(self, observations: Observations) -> Choices | None:
        """None if the space is used up. The caller adds the proposal to the record."""
        self._tried.update(frozenset(c.items()) for c in observations.choices[self._seen :])
        self._seen = len(observations.choices)
        rng = random.Random(derive_seed(self._space.search.seed, "proposal", self._seen))
        for choices in () if self._exhausted else self.candidates(observations, rng):
            if frozenset(choices.items()) not in self._tried and self._is_valid(choices):
                return choices
        self._exhausted = True
        return None

    def candidates(self, observations: Observations, rng: random.Random) -> Iterator[Choices]:
        """Most wanted first. Some may be tried or invalid."""
        tree = self._space.tree
        if self._space.is_grid:
            yield from self.sampler.propose(observations, rng)
            return
        # `yield from` would close the stored iterators along with this one.
        while (choices := next(self._starts, None)) is not None:
            yield choices
        for choices in islice(self.sampler.propose(observations, rng), _DRAWS):
            yield sample(tree, rng, self._checked(choices))
        yield from (sample(tree, rng) for _ in range(_DRAWS))
        if count(tree) <= MOST_LISTED:
            while (choices := next(self._listed, None)) is not None:
                yield choices
        elif self._space.conditions:
            # A condition that is rarely met must not end the search early.
            yield from (sample(tree, rng) for _ in range(MOST_LISTED))

    def _is_valid(self, choices: Choices) -> bool:
        return not param_problems(self._space, choices)

    def _checked(self, choices: Choices) -> Choices:
        """A sampler's candidate in plain Python values. Raises `InputError` if it is outside."""
        checked: Choices = {}
        for name, given in choices.items():
            value = given.item() if isinstance(given, np.generic) else given
            node = self._dimensions.get(name)
            if isinstance(node, Range) and node.holds(value):
                checked[name] = node.nearest(cast(float, value))
            elif node and not isinstance(node, Range) and value in node.options:
                checked[name] = value
            else:
                raise InputError(
                    f"search.sampler: {self._space.search.sampler} proposed {name}={value!r}, "
                    f"which the space does not hold. It searches {', '.join(self._dimensions)}."
                )
        return checked

    def _starting_points(self) -> Iterator[Choices]:
        """The pipeline's defaults, if the space holds them all, and then `search.start`."""
        space = self._space
        recipe = space.locate({})
        if space.complete(recipe) == recipe:
            yield recipe
        yield from (space.complete(space.locate(start)) for start in space.search.start)


def _translate(earlier: Record, tree: Node) -> Observations:
    """The trials of `earlier`, each with those of its values that `tree` holds.

    They are judged by the earlier sweep's own objectives. A trial that failed counts with the
    scores that it had reached, as the cause may not recur in the new sweep.
    """
    theirs = [node for node, _ in dimensions(earlier.space.tree)]
    same = {node.name for node, _ in dimensions(tree) if node in theirs}
    choices = [
        locate(tree, trial.params) | {name: trial.choices[name] for name in same & {*trial.choices}}
        for trial in earlier.searched
    ]
    for node, _ in dimensions(tree):
        if isinstance(node, Range) and node.step not in (0, 1):
            # What was learnt between two steps tells of the nearer one.
            for trial, known in zip(earlier.searched, choices, strict=True):
                if replace(node, step=0).holds(value := trial.choices.get(node.name)):
                    known[node.name] = node.nearest(cast(float, value))
    scores = Scores(earlier, earlier.space.rungs)
    return replace(scores.observations(scores.failed & (scores.epochs == 0)), choices=choices)
