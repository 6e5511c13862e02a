"""The `params` of a space as a tree, and the configurations that it stands for.

A configuration has two forms. *Choices* are flat: one value for each dimension that is active, such
as `{"loss": "ohem", "loss.ohem.threshold": 0.6}`. *Params* are nested, as the pipeline takes them.
"""

import math
import random
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

Label = str | int | float | bool | None
"""A dimension's value: a number from a range, or the label of an option."""
Choices = dict[str, Label]
KeyPath = tuple[str | int, ...]

VARIANT = "variant"
"""A key whose chosen option is merged into the mapping that holds it."""


@dataclass(frozen=True)
class Fixed:
    value: Any


@dataclass(frozen=True)
class Range:
    name: str
    low: float
    high: float
    log: bool = False
    integer: bool = False
    path: KeyPath = field(default=(), compare=False, repr=False)
    """Where its bounds stand in `params`, as in `("loss", "choice", 1, "threshold", "uniform")`."""

    def at(self, position: float) -> float:
        """The value that lies `position`, from 0 to 1, along the range on its own scale."""
        if self.integer:
            return int(min(self.high, self.low + (self.high - self.low + 1) * position // 1))
        if self.log:
            value = math.exp(math.log(self.low) * (1 - position) + math.log(self.high) * position)
        else:
            value = self.low * (1 - position) + self.high * position
        return min(max(value, self.low), self.high)

    def position(self, value: float) -> float:
        """Where a value lies on the range's own scale, from 0 at `low` to 1 at `high`."""
        scale = math.log if self.log else float
        return (scale(value) - scale(self.low)) / (scale(self.high) - scale(self.low))

    def holds(self, value: Any) -> bool:
        return (
            type(value) in (int, float)
            and self.low <= value <= self.high
            and not (self.integer and value % 1)
        )


@dataclass(frozen=True)
class Choice:
    name: str
    options: dict[Label, "Node"]
    grid: bool = False


@dataclass(frozen=True)
class Group:
    members: dict[str, "Node"]


@dataclass(frozen=True)
class Items:
    items: list["Node"]


Node = Fixed | Range | Choice | Group | Items
Dimension = Range | Choice
"""A searched value."""
Conditions = dict[str, Label]
"""The choices under which a dimension is active."""


def _children(node: Node) -> list[Node]:
    if isinstance(node, Group):
        return list(node.members.values())
    return node.items if isinstance(node, Items) else []


def dimensions(
    node: Node, under: Conditions | None = None
) -> Iterator[tuple[Dimension, Conditions]]:
    """Every dimension, parents first, with the choices that make it active."""
    under = under or {}
    if isinstance(node, Range | Choice):
        yield node, under
    if isinstance(node, Choice):
        for label, option in node.options.items():
            yield from dimensions(option, {**under, node.name: label})
    for child in _children(node):
        yield from dimensions(child, under)


def choose(node: Node, pick: Callable[[Dimension], Label]) -> Choices:
    """Ask `pick` for each dimension that the earlier picks make active."""
    if isinstance(node, Range):
        return {node.name: pick(node)}
    if isinstance(node, Choice):
        label = pick(node)
        return {node.name: label, **choose(node.options[label], pick)}
    return {key: value for child in _children(node) for key, value in choose(child, pick).items()}


def sample(node: Node, rng: random.Random, known: Choices | None = None) -> Choices:
    """Draw at random the dimensions that `known` leaves open."""

    def pick(dimension: Dimension) -> Label:
        if known and dimension.name in known:
            return known[dimension.name]
        if isinstance(dimension, Range):
            return dimension.at(rng.random())
        return rng.choice(list(dimension.options))

    return choose(node, pick)


def plainest(dimension: Dimension) -> Label:
    """The middle of a range, or the first option."""
    return dimension.at(0.5) if isinstance(dimension, Range) else next(iter(dimension.options))


def to_params(node: Node, choices: Choices, merged: bool = True) -> Any:
    """The nested params that these choices give. If `merged`, each variant joins its mapping."""
    match node:
        case Fixed():
            return node.value
        case Range():
            return choices[node.name]
        case Choice():
            return to_params(node.options[choices[node.name]], choices, merged)
        case Items():
            return [to_params(item, choices, merged) for item in node.items]
        case Group():
            params = {key: to_params(each, choices, merged) for key, each in node.members.items()}
            if not (merged and isinstance(node.members.get(VARIANT), Choice)):
                return params
            variant = params.pop(VARIANT)
            return merge(params, {key: variant[key] for key in variant if key != "name"})


def merge(base: Any, changes: Any) -> Any:
    """Merge mappings at every depth. A component of another name replaces the old one whole."""
    if not (isinstance(base, dict) and isinstance(changes, dict)):
        return changes
    if "name" in base and base["name"] != changes.get("name", base["name"]):
        return changes
    return {**base, **{key: merge(base.get(key), value) for key, value in changes.items()}}


def count(node: Node, grid_only: bool = False) -> float:
    """The number of configurations, or of grid cells. A continuous range makes it infinite."""
    if isinstance(node, Range) and not grid_only:
        return node.high - node.low + 1 if node.integer else math.inf
    if isinstance(node, Choice) and (node.grid or not grid_only):
        return sum(count(option, grid_only) for option in node.options.values())
    return math.prod(count(child, grid_only) for child in _children(node))


def combinations(node: Node, grid_only: bool = False) -> Iterator[Choices]:
    """Every configuration of a finite tree, or every cell of its grid, in the file's order."""
    if isinstance(node, Range) and not grid_only:
        for value in range(int(node.low), int(node.high) + 1):
            yield {node.name: value}
    elif isinstance(node, Choice) and (node.grid or not grid_only):
        for label, option in node.options.items():
            yield from ({node.name: label, **rest} for rest in combinations(option, grid_only))
    elif children := [child for child in _children(node) if any(dimensions(child))]:
        for first in combinations(children[0], grid_only):
            yield from ({**first, **rest} for rest in combinations(Items(children[1:]), grid_only))
    else:
        yield {}
