"""The samplers, which propose configurations. Each is a class that follows `Sampler`."""

import random
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from typing import Protocol

from trocar.search.scores import Floats, Observations
from trocar_spaces import Space
from trocar_spaces.tree import Choices, count
from trocar_trainables import InputError
from trocar_trainables.user_code.imports import add_code, import_named

BUILT_IN = {
    "gp": "trocar.search.samplers.rank_gp:GaussianProcessSampler",
    "tpe": "trocar.search.samplers.basic:TpeSampler",
    "random": "trocar.search.samplers.basic:RandomSampler",
    "grid": "trocar.search.samplers.basic:GridSampler",
}


class Sampler(Protocol):
    """Proposes configurations. One is made for each run of a sweep."""

    def __init__(self, space: Space, earlier: Sequence[Observations]) -> None:
        """Prepare for a search.

        Args:
            space: The sweep's space. `space.tree` holds what is searched.
            earlier: The sweeps of `search.warm_start`. Their choices lack the values that this
                space does not hold.
        """

    def propose(self, observations: Observations, rng: random.Random) -> Iterable[Choices]:
        """Give candidates for the next trial.

        Args:
            observations: The trials so far, and their results.
            rng: The source of all randomness, so that a resumed sweep proposes the same.

        Returns:
            Candidates, most wanted first. The first that is valid and untried is trained, or a
            random one if there is none. Values that a candidate leaves out are drawn at random.
        """


class Forecasting(ABC):
    """A sampler by whose forecast trials also go on."""

    @abstractmethod
    def finals(self, observations: Observations) -> Floats | None:
        """The means and the deviations of the trials' final scores, if it knows enough."""


def find_sampler(space: Space) -> type[Sampler]:
    """Import the class of a space's sampler.

    Raises:
        InputError: The class cannot be imported, or has no `propose`.
    """
    # A grid has its own order, and a space of one configuration leaves nothing to choose.
    name = "grid" if space.is_grid else space.search.sampler if count(space.tree) > 1 else "random"
    add_code(space.code)
    found: type[Sampler] = import_named(name, BUILT_IN, "sampler")
    if not (isinstance(found, type) and hasattr(found, "propose")):
        raise InputError(f"search.sampler: {name} must be a class with a method `propose`.")
    return found
