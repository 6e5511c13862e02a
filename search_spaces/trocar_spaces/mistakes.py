"""Parameters that are written in the wrong form, and the form that was meant."""

import math
import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from pydantic import ValidationError

from trocar_spaces.keywords import VARIANT
from trocar_spaces.ranges import written
from trocar_spaces.space import Space
from trocar_spaces.spellings import respelt
from trocar_spaces.syntax import one_line
from trocar_spaces.tree import (
    Choice,
    Choices,
    Group,
    Items,
    Node,
    Range,
    dimensions,
    to_params,
)

_CALL = re.compile(r"(?:tune\.)?(uniform|loguniform|interval|range|randint|choice)\((.*)\)")
"""How Hydra and Ray Tune write a searched value, which a script would get as text."""


def spelling_problems(space: Space) -> list[str]:
    """Mappings in another tool's spelling, and ranges of real numbers for whole ones."""
    problems = []
    for node, keys, name, under in _mappings(space.tree, (), "params", {}):
        given = to_params(node, {})
        if not (ours := respelt(given)):
            continue
        # A pipeline may well have a parameter such as `clip: {min: 0, max: 1}`.
        is_declared = _is_declared(space, keys[0])
        if not is_declared or _errors_about(space, under, given):
            problems.append(
                f"{name}: trocar does not read {one_line(given):.200}. Write {ours}"
                + " (or, to pass the mapping as it is, {choice: [MAPPING]})" * (not is_declared)
            )
    for key, value in space.params.items() if space.metrics else ():
        if isinstance(value, str) and (call := _CALL.fullmatch(value)):
            kind = {"interval": "uniform", "range": "int", "randint": "int"}.get(call[1], call[1])
            problems.append(
                f"params.{key}: trocar does not read {value:.200}. Write {{{kind}: [{call[2]}]}}"
            )
    for node, under in dimensions(space.tree):
        if isinstance(node, Range) and not node.integer and math.ceil(node.low) < node.high // 1:
            fraction = replace(node, step=0).at(1 / math.pi)
            errors = _errors_about(space, {**under, node.name: fraction}, fraction)
            if errors & {"int_from_float", "int_type"}:
                ours = one_line(written(node.low, node.high, node.log, True, math.ceil(node.step)))
                problems.append(f"params.{node.name}: must be an integer. Write {ours}")
    return problems


def _mappings(
    node: Node, keys: tuple[str, ...], name: str, under: Choices, is_option: bool = False
) -> Iterator[tuple[Node, tuple[str, ...], str, Choices]]:
    """The mappings in which nothing is searched. A choice's own options are taken as they are.

    Each comes with its keys in the params, its dotted name, and the choices that make it active.
    """
    if isinstance(node, Choice):
        for label, option in node.options.items():
            yield from _mappings(option, keys, f"{name}.{label}", {**under, node.name: label}, True)
    elif isinstance(node, Items):
        for index, item in enumerate(node.items):
            yield from _mappings(item, keys, f"{name}.{index}", under)
    elif isinstance(node, Group):
        if keys and not is_option and not any(dimensions(node)):
            yield node, keys, name, under
        for key, member in node.members.items():
            is_merged = key == VARIANT and isinstance(member, Choice)
            yield from _mappings(
                member, keys if is_merged else (*keys, key), f"{name}.{key}", under
            )


def _is_declared(space: Space, key: str) -> bool:
    """Whether the pipeline gives this parameter a type, and does not just take anything."""
    return any(
        key in (name, field.alias, field.validation_alias) and field.annotation is not Any
        for name, field in space.pipeline_class().Params.model_fields.items()
    )


def _errors_about(space: Space, known: Choices, value: Any) -> set[str]:
    """The kinds of error that the pipeline finds in one value of a configuration."""
    try:
        space.pipeline_class().Params.model_validate(to_params(space.tree, space.complete(known)))
    except ValidationError as error:
        return {found["type"] for found in error.errors() if found["input"] == value}
    return set()
