"""Reading the `params` of a space into a tree, and the configurations that it stands for.

A configuration has two forms. *Choices* are flat: one value for each dimension that is active, such
as `{"loss": "ohem", "loss.ohem.threshold": 0.6}`. *Params* are nested, as the pipeline takes them.
"""

import json
import math
import random
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from difflib import get_close_matches
from typing import Any

from trocar_trainables import InputError

Label = str | int | float | bool | None
"""A dimension's value: a number from a range, or the label of an option."""
Choices = dict[str, Label]
KeyPath = tuple[str | int, ...]

VARIANT = "variant"
"""A key whose chosen option is merged into the mapping that holds it."""

RANGES = ("uniform", "loguniform", "int")
CHOICES = ("choice", "grid")
MOST_DIMENSIONS = 200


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


def parse_params(params: dict[str, Any], all_grid: bool = False) -> Group:
    """Read `params` into a tree. With `all_grid`, every choice and integer range becomes a grid.

    Raises:
        InputError: With a message for each mistake in `params`.
    """
    parser = _Parser(all_grid)
    tree = parser.group(params, "", ())
    found = list(dimensions(tree))
    if len(found) > MOST_DIMENSIONS:
        raise InputError(f"params: more than {MOST_DIMENSIONS} searched values. Fix some of them.")
    grids = {node.name for node, _ in found if isinstance(node, Choice) and node.grid}
    for node, conditions in found:
        if node.name in grids and not grids.issuperset(conditions):
            parser.add_problem(node.name, "a grid cannot sit inside a choice. Make both grids.")
    for name, uses in Counter(node.name for node, _ in found).items():
        if uses > 1:
            parser.add_problem(name, "two searched values share this name. Rename one.")
    if parser.problems:
        raise InputError(*parser.problems)
    return tree


class _Parser:
    def __init__(self, all_grid: bool) -> None:
        self._all_grid = all_grid
        self.problems: list[str] = []

    def add_problem(self, name: str, problem: str) -> Fixed:
        self.problems.append(f"params.{name}: {problem}")
        return Fixed(None)

    def group(self, given: dict[str, Any], prefix: str, path: KeyPath) -> Group:
        members = {
            key: self.node(value, f"{prefix}{key}", (*path, key)) for key, value in given.items()
        }
        variant = members.get(VARIANT)
        if isinstance(variant, Choice) and not all(
            isinstance(option, Group) for option in variant.options.values()
        ):
            # Plain options mean a parameter of the pipeline that happens to have this name.
            members[VARIANT] = Choice(
                variant.name,
                {label: Group({VARIANT: option}) for label, option in variant.options.items()},
                variant.grid,
            )
        return Group(members)

    def node(self, given: Any, name: str, path: KeyPath) -> Node:
        if isinstance(given, list):
            return Items(
                [self.node(item, f"{name}.{i}", (*path, i)) for i, item in enumerate(given)]
            )
        if isinstance(given, float) and not math.isfinite(given):
            return self.add_problem(name, f"{given} is not a finite number.")
        if not isinstance(given, dict):
            return Fixed(given)
        kinds = [key for key in given if key in RANGES + CHOICES]
        if not kinds:
            return self._misspelt(given, name) or self.group(given, f"{name}.", path)
        if len(given) > 1:
            others = ", ".join(key for key in given if key != kinds[0])
            return self.add_problem(
                name,
                f"`{kinds[0]}` must stand alone, but has {others} beside it. Move settings inside "
                "the option that they belong to, or replace the whole value.",
            )
        parse = self._range if kinds[0] in RANGES else self._choice
        return parse(kinds[0], given[kinds[0]], name, (*path, kinds[0]))

    def _misspelt(self, given: dict[str, Any], name: str) -> Node | None:
        if len(given) == 1 and isinstance(next(iter(given.values())), list):
            (key,) = given
            if close := get_close_matches(key.lower(), RANGES + CHOICES, n=1, cutoff=0.82):
                return self.add_problem(name, f"unknown key {key!r}: did you mean {close[0]!r}?")
        return None

    def _range(self, kind: str, bounds: Any, name: str, path: KeyPath) -> Node:
        if not (
            isinstance(bounds, list)
            and len(bounds) == 2
            and all(type(bound) in (int, float) and math.isfinite(bound) for bound in bounds)
        ):
            return self.add_problem(name, f"`{kind}` takes two numbers, [low, high], not {bounds}.")
        low, high = bounds
        if low > high:
            return self.add_problem(name, f"the bounds are reversed. Write [{high}, {low}].")
        if kind == "loguniform" and low <= 0:
            return self.add_problem(
                name, f"a log range cannot start at {low}. Start it above zero, or use `uniform`."
            )
        if kind == "int" and (low % 1 or high % 1):
            return self.add_problem(name, f"`int` takes whole numbers, not {bounds}.")
        if low == high:
            return Fixed(int(low) if kind == "int" else low)
        if self._all_grid and (kind != "int" or high - low > 1000):
            return self.add_problem(name, "a grid search cannot cover this range. List its values.")
        if self._all_grid:
            return self._choice("grid", list(range(int(low), int(high) + 1)), name, path)
        if kind == "int":
            return Range(name, int(low), int(high), integer=True, path=path)
        return Range(name, float(low), float(high), log=kind == "loguniform", path=path)

    def _choice(self, kind: str, given: Any, name: str, path: KeyPath) -> Node:
        if not isinstance(given, list) or not given:
            return self.add_problem(name, f"`{kind}` takes a list of options, not {given!r}.")
        options: dict[Label, Node] = {}
        for position, option in enumerate(given, 1):
            if option in given[: position - 1]:
                return self.add_problem(name, f"the option {option!r} is listed twice. Keep one.")
            label = _label(option, position)
            while label in options:
                label = f"{label}_{position}"
            options[label] = self.node(option, f"{name}.{label}", (*path, position - 1))
        return Choice(name, options, grid=kind == "grid" or self._all_grid)


def _label(option: Any, position: int) -> Label:
    """What an option is called in the record, in MLflow and in reports."""
    if isinstance(option, dict):
        name = option.get("name")
        return name if isinstance(name, str) else f"option{position}"
    if isinstance(option, list):
        plain = not any(isinstance(item, dict | list) for item in option)
        return json.dumps(option) if plain else f"option{position}"
    label: Label = option
    return label
