"""Comparing two versions of a space, and finding the first one's configurations in the second."""

import json
from typing import Any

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
            return {node.name: int(value) if node.integer else float(value)}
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
