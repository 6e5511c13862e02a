"""A configuration that a user picks by hand, as in `loss=ohem loss.threshold=0.6`."""

from collections.abc import Hashable, Mapping
from typing import Any

from trocar_spaces.matching import locate, unplaced
from trocar_spaces.tree import Choices, Conditions, Dimension, Node, Range, dimensions
from trocar_trainables import InputError
from trocar_trainables.wording import some, suggest


def picked(tree: Node, values: Mapping[str, Any], base: Choices) -> Choices:
    """`base`, with these searched values.

    A name may have `params.` before it, and its option within it, as in `loss.ohem.threshold`.

    Raises:
        InputError: A name is not that of a searched value, or the tree does not hold a value.
    """
    known: Choices = {}
    for key in sorted(values, key=lambda key: key.removeprefix("params.").count(".")):
        node, under = _dimension(tree, key, known, base)
        known |= under | _value(node, values[key])
    return base | known


def _dimension(tree: Node, key: str, known: Choices, base: Choices) -> tuple[Dimension, Conditions]:
    possible = [
        (node, under)
        for node, under in dimensions(tree)
        if all(known.get(name, label) == label for name, label in under.items())
    ]
    keys = {key, key.removeprefix("params.")}
    named = [each for each in possible if keys & {each[0].name, _short_name(*each)}]
    named = [each for each in named if each[1].items() <= (base | known).items()] or named
    if len(named) != 1:
        problem = "stands for several searched values" if named else "is not searched here"
        raise InputError(f"{key} {problem}: {suggest(key, (n.name for n, _ in named or possible))}")
    return named[0]


def _short_name(node: Dimension, under: Conditions) -> str:
    """Without the labels of the options that it lies in."""
    name = node.name
    for parent, label in reversed(under.items()):
        name = name.replace(f"{parent}.{label}.", f"{parent}.", 1)
    return name


def _value(node: Dimension, value: Any) -> Choices:
    found = locate(node, value)
    if isinstance(node, Range):
        held = f"{node.low:g} to {node.high:g}" + f" in steps of {node.step:g}" * bool(node.step)
    else:
        held = some(node.options, 20)
        if isinstance(value, Hashable) and value in node.options:
            found = {node.name: next(label for label in node.options if label == value)}
        elif found and unplaced(node.options[found[node.name]], value, node.name):
            found = {}
    if not found:
        raise InputError(
            f"{node.name}: the space holds {held}, and not {value!r}. `trocar extend` widens it."
        )
    return found
