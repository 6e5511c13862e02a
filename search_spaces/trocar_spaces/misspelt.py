"""Refusing a misspelt key at once. Asking a built-in pipeline takes seconds, for its libraries.

`known_keys.yaml` lists the keys of their settings, and a test keeps it true.
"""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import yaml

from trocar_spaces.keywords import VARIANT
from trocar_spaces.space import Space
from trocar_spaces.tree import Choice, Group, Node
from trocar_trainables.wording import suggest

KNOWN_KEYS = Path(__file__).with_name("known_keys.yaml")


def misspelt_keys(space: Space) -> list[str]:
    """Raises `InputError` if `params` is malformed."""
    known = yaml.safe_load(KNOWN_KEYS.read_bytes()).get(space.pipeline, {})
    problems = [*_unknown(space.data, "data", known), *_in_tree(space.tree, "params", known)]
    return list(dict.fromkeys(problems))


def _in_tree(node: Node, section: str, known: dict[str, list[str]]) -> Iterator[str]:
    if isinstance(node, Choice):
        for option in node.options.values():
            yield from _in_tree(option, section, known)
    elif isinstance(node, Group):
        # A variant's options join the mapping, less their names.
        members, variant = dict(node.members), node.members.get(VARIANT)
        for option in variant.options.values() if isinstance(variant, Choice) else ():
            members.pop(VARIANT, None)
            joined = option.members.items() if isinstance(option, Group) else ()
            yield from _in_tree(Group({k: v for k, v in joined if k != "name"}), section, known)
        yield from _unknown(members, section, known)
        for key, member in members.items():
            yield from _in_tree(member, f"{section}.{key}", known)


def _unknown(given: Mapping[str, Any], section: str, known: dict[str, list[str]]) -> Iterator[str]:
    for key in given if section in known else ():
        if key not in known[section]:
            yield f"{section}: unknown key {key!r}: {suggest(key, known[section])}"
