"""Reading a space's `params` into a tree."""

import json
import math
from collections import Counter
from difflib import get_close_matches
from typing import Any

from trocar_spaces.tree import (
    VARIANT,
    Choice,
    Fixed,
    Group,
    Items,
    KeyPath,
    Label,
    Node,
    Range,
    dimensions,
)
from trocar_trainables import InputError

RANGES = ("uniform", "loguniform", "int")
CHOICES = ("choice", "grid")
MOST_DIMENSIONS = 200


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
