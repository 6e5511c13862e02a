"""The `grid` sampler."""

import itertools
import random
from collections.abc import Iterator, Sequence

from trocar.search.observations import Observations
from trocar_spaces import Space
from trocar_spaces.tree import Choices, Dimension, Label, choose, combinations, count, sample
from trocar_spaces.validation import param_problems
from trocar_trainables.training.seeds import derive_seed

_ATTEMPTS = 30
"""How many draws of a cell's other values may be invalid before the cell is skipped."""
_IDLE_PASSES = 1000
"""How many passes over the grid may add no trial before the space counts as used up."""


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
        for number in itertools.count() if space.trials > count(space.tree, True) else [0]:
            before = self._trials
            for cell in combinations(space.tree, grid_only=True):
                draws = (self._fill(cell, number, attempt) for attempt in range(_ATTEMPTS))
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
