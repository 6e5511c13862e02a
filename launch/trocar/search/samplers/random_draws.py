"""The `random` sampler."""

import random
from collections.abc import Iterator, Sequence

from trocar.search.observations import Observations
from trocar_spaces import Space
from trocar_spaces.tree import Choices, sample


class RandomSampler:
    """Draws each value independently, and uniformly on its own scale."""

    def __init__(self, space: Space, earlier: Sequence[Observations]) -> None:
        self._tree = space.tree

    def propose(self, observations: Observations, rng: random.Random) -> Iterator[Choices]:
        while True:
            yield sample(self._tree, rng)
