"""Reading the `params` of a space into a tree, and the configurations that it stands for.

A configuration has two forms. *Choices* are flat: one value for each dimension that is active, such
as `{"loss": "ohem", "loss.ohem.threshold": 0.6}`. *Params* are nested, as the pipeline takes them.
"""

import json
import math
import random
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

from trocar_spaces.keywords import CHOICES, KINDS, RANGES, VARIANT
from trocar_spaces.ranges import KeyPath
from trocar_spaces.ranges import Range as Range
from trocar_spaces.spellings import closest_kind, respelt
from trocar_trainables import InputError

Label = str | int | float | bool | None
"""A dimension's value: a number from a range, or the label of an option."""
Choices = dict[str, Label]

MOST_DIMENSIONS = 200
_MOST_GRID_VALUES = 1001
_FINEST_STEP = 1e-12
"""As a share of the larger bound. Much finer, and floats could not tell the values apart."""


@dataclass(frozen=True)
class Fixed:
    value: Any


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
        return node.size
    if isinstance(node, Choice) and (node.grid or not grid_only):
        return sum(count(option, grid_only) for option in node.options.values())
    return math.prod(count(child, grid_only) for child in _children(node))


def combinations(node: Node, grid_only: bool = False) -> Iterator[Choices]:
    """Every configuration of a finite tree, or every cell of its grid, in the file's order."""
    if isinstance(node, Range) and not grid_only:
        for index in range(int(node.size)):
            yield {node.name: node.nth(index)}
    elif isinstance(node, Choice) and (node.grid or not grid_only):
        for label, option in node.options.items():
            yield from ({node.name: label, **rest} for rest in combinations(option, grid_only))
    elif children := [child for child in _children(node) if any(dimensions(child))]:
        for first in combinations(children[0], grid_only):
            yield from ({**first, **rest} for rest in combinations(Items(children[1:]), grid_only))
    else:
        yield {}


def parse_params(params: dict[str, Any], all_grid: bool = False) -> Group:
    """Read `params` into a tree. With `all_grid`, every choice and finite range becomes a grid.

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
        kind = kinds[0]
        if others := [key for key in given if key != kind and (key != "step" or kind in CHOICES)]:
            return self.add_problem(
                name,
                f"`{kind}` must stand alone, but has {', '.join(others)} beside it. "
                + "A range takes only a `step`, and `loguniform` and `logint` are on a log scale. "
                * (kind in RANGES)
                + "Move settings inside the option that they belong to, or replace the whole "
                "value.",
            )
        if kind in CHOICES:
            return self._choice(kind, given[kind], name, (*path, kind))
        return self._range(kind, given[kind], given.get("step"), name, (*path, kind))

    def _misspelt(self, given: dict[str, Any], name: str) -> Node | None:
        # Ordinary keys such as `logits` resemble `logint`, so there the pipeline's types decide.
        if len(given) > 1 or (kind := closest_kind(given)) in (None, "logint"):
            return None
        problem = f"unknown key {next(iter(given))!r}: did you mean {kind!r}?"
        return self.add_problem(name, f"{problem} Write {respelt(given)}")

    def _range(self, kind: str, bounds: Any, step: Any, name: str, path: KeyPath) -> Node:
        log, integer = kind.startswith("log"), kind.endswith("int")
        if not (isinstance(bounds, list) and len(bounds) == 2 and all(map(_is_number, bounds))):
            return self.add_problem(name, f"`{kind}` takes two numbers, [low, high], not {bounds}.")
        low, high = bounds
        if low > high:
            return self.add_problem(name, f"the bounds are reversed. Write [{high}, {low}].")
        if log and low <= 0:
            linear = KINDS[False, integer]
            return self.add_problem(
                name, f"a log range cannot start at {low}. Start it above zero, or use `{linear}`."
            )
        if integer and (low % 1 or high % 1):
            return self.add_problem(name, f"`{kind}` takes whole numbers, not {bounds}.")
        if low == high:
            return Fixed(int(low) if integer else low)
        number = int if integer else float
        node = Range(name, number(low), number(high), log, integer, int(integer), path)
        if step is not None:
            if problem := _step_problem(node, step):
                return self.add_problem(name, problem)
            node = replace(node, step=number(step))
            node = replace(node, high=node.nth(math.floor(node.index(high))))
        if not self._all_grid:
            return node
        if node.size > _MOST_GRID_VALUES:
            return self.add_problem(
                name, "a grid search cannot cover this range. List its values, or give a `step`."
            )
        return self._choice("grid", [each[name] for each in combinations(node)], name, path)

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


def _is_number(given: Any) -> bool:
    return type(given) in (int, float) and math.isfinite(given)


def _step_problem(node: Range, step: Any) -> str | None:
    if not _is_number(step) or step <= 0:
        return f"`step` takes a number above zero, not {step!r}."
    if node.integer and step % 1:
        return f"a range of whole numbers takes a whole `step`, not {step}."
    if replace(node, step=step).index(node.high) < 1:
        return f"a `step` of {step} is wider than the range. Make it smaller."
    if step < _FINEST_STEP * max(-node.low, node.high):
        return f"a `step` of {step} is too fine for these bounds. Leave it out."
    return None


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
