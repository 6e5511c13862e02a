"""Finding params among a tree's configurations.

`locate` finds what it can of partial params, such as the paper's recipe or a starting point.
`carry_over` finds a trial exactly, after its space has changed.
"""

import json
from typing import Any

from trocar_spaces.keywords import VARIANT
from trocar_spaces.tree import (
    Choice,
    Choices,
    Fixed,
    Group,
    Items,
    Node,
    Range,
    dimensions,
    to_params,
)


def locate(node: Node, given: Any) -> Choices:
    """The choices that reproduce `given`, for those dimensions that can."""
    match node:
        case Range() if node.holds(given):
            return {node.name: node.nearest(given)}
        case Choice():
            for label, option in node.options.items():
                if _agrees(option, given):
                    return {node.name: label, **locate(option, given)}
            # An option with the same name is the one meant, even if some of its values differ.
            name = _as_mapping(given).get("name")
            if isinstance(name, str) and name in node.options:
                return {node.name: name, **locate(node.options[name], given)}
        case Items() if isinstance(given, list):
            pairs = zip(node.items, given, strict=False)
            return {key: value for pair in pairs for key, value in locate(*pair).items()}
        case Group():
            given = _as_mapping(given)
            found: Choices = {}
            for key, member in node.members.items():
                if key == VARIANT and isinstance(member, Choice):
                    found |= _locate_variant(member, given)
                elif key in given:
                    found |= locate(member, given[key])
            return found
    return {}


def _locate_variant(variant: Choice, given: dict[str, Any]) -> Choices:
    for label, option in variant.options.items():
        named = given.get(VARIANT) == label
        if named or (VARIANT not in given and _agrees(option, {**given, "name": label})):
            return {variant.name: label, **locate(option, given)}
    return {}


def _as_mapping(given: Any) -> dict[str, Any]:
    """A value as a mapping, where a bare name such as `lovasz` is short for `{name: lovasz}`."""
    if isinstance(given, str):
        return {"name": given}
    return given if isinstance(given, dict) else {}


def _agrees(node: Node, given: Any) -> bool:
    """Whether some configuration of `node` has the values that `given` states."""
    match node:
        case Fixed():
            return bool(node.value == given or _as_mapping(given).get("name", ...) == node.value)
        case Range():
            return node.holds(given)
        case Choice():
            return any(_agrees(option, given) for option in node.options.values())
        case Items():
            return (
                isinstance(given, list)
                and len(given) == len(node.items)
                and all(_agrees(*pair) for pair in zip(node.items, given, strict=True))
            )
        case Group():
            stated = _as_mapping(given)
            shared = node.members.keys() & stated.keys()
            return bool(shared) and all(_agrees(node.members[key], stated[key]) for key in shared)


def unplaced(node: Node, given: Any, name: str) -> list[str]:
    """The dotted keys of `given` that no configuration of the tree has."""
    if isinstance(node, Group) and isinstance(given, dict):
        variant = node.members.get(VARIANT)
        options = variant.options.values() if isinstance(variant, Choice) else ()
        varied = {key for option in options if isinstance(option, Group) for key in option.members}
        return [
            missing
            for key, value in given.items()
            if key not in varied
            for missing in (
                unplaced(node.members[key], value, f"{name}.{key}")
                if key in node.members
                else [f"{name}.{key}"]
            )
        ]
    return [] if _agrees(node, given) or locate(node, given) else [name]


def differences(old: Any, new: Any, key: str = "") -> list[str]:
    """A line such as `params.x.uniform: [0, 1] -> [0, 2]` for each value that differs."""
    if old == new:
        return []
    if isinstance(old, dict) and isinstance(new, dict) and (old.keys() & new.keys() or not key):
        prefix = f"{key}." if key else ""
        return [
            line
            for name in old | new
            for line in differences(old.get(name, ...), new.get(name, ...), f"{prefix}{name}")
        ]
    before, after = (
        "not set" if value is ... else json.dumps(value, ensure_ascii=False) for value in (old, new)
    )
    return [f"{key}: {before} -> {after}"]


def carry_over(choices: Choices, old: Node, new: Node) -> Choices | None:
    """The choices in the tree `new` that give exactly the params that `choices` gives in `old`.

    They are usually the same choices. They differ if a fixed value has become a searched one, or
    if an option without a name has changed its position, and so its label.

    Returns:
        None if `new` has no such configuration.
    """
    found = _match(new, to_params(old, choices, merged=False), choices)
    if found is None or to_params(new, found) != to_params(old, choices):
        return None
    return found


def drawn_dimensions(tree: Node, choices: Choices) -> dict[str, object]:
    """The bounds or options of each dimension in `choices` that is drawn, not crossed in a grid."""
    return {
        node.name: node if isinstance(node, Range) else list(node.options)
        for node, _ in dimensions(tree)
        if node.name in choices and not (isinstance(node, Choice) and node.grid)
    }


def _match(node: Node, value: Any, former: Choices) -> Choices | None:
    """The choices whose unmerged params are `value`. Of several options, the former one wins."""
    match node:
        case Fixed() if node.value == value:
            # In Python, True equals 1.
            return {} if isinstance(node.value, bool) == isinstance(value, bool) else None
        case Range() if node.holds(value):
            return {node.name: node.nearest(value)}
        case Choice():
            for label in sorted(node.options, key=lambda label: label != former.get(node.name)):
                if (inner := _match(node.options[label], value, former)) is not None:
                    return {node.name: label, **inner}
        case Items() if isinstance(value, list) and len(value) == len(node.items):
            return _match_all(list(zip(node.items, value, strict=True)), former)
        case Group() if isinstance(value, dict) and value.keys() == node.members.keys():
            return _match_all([(node.members[key], value[key]) for key in node.members], former)
    return None


def _match_all(pairs: list[tuple[Node, Any]], former: Choices) -> Choices | None:
    found: Choices = {}
    for node, value in pairs:
        if (own := _match(node, value, former)) is None:
            return None
        found |= own
    return found
