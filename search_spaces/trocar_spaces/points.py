"""Finding given params, such as the paper's recipe, among a tree's configurations."""

from typing import Any

from trocar_spaces.tree import VARIANT, Choice, Choices, Fixed, Group, Items, Node, Range


def locate(node: Node, given: Any) -> Choices:
    """The choices that reproduce `given`, for those dimensions that can."""
    match node:
        case Range() if node.holds(given):
            return {node.name: int(given) if node.integer else float(given)}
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
