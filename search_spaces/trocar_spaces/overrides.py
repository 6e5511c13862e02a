"""`KEY=VALUE` changes to a space."""

from collections.abc import Iterable, Mapping, ValuesView
from typing import Any

from pydantic_core import to_jsonable_python

from trocar_spaces.grammar import CHOICES, RANGES
from trocar_spaces.syntax import MOST_DEPTH, parse_yaml
from trocar_spaces.tree import VARIANT
from trocar_trainables import InputError

Overrides = Iterable[str] | Mapping[str, Any]
"""Words such as `budget.trials=80`, or a mapping from dotted keys to values."""


def parse_overrides(overrides: Overrides) -> dict[str, Any]:
    if isinstance(overrides, Mapping):
        return {key: _checked(key, value) for key, value in overrides.items()}
    parsed: dict[str, Any] = {}
    for word in [overrides] if isinstance(overrides, str) else overrides:
        key, equals, value = word.partition("=")
        if not equals or not all(key.split(".")):
            raise InputError(
                f"{word!r} is not an override. Write KEY=VALUE, as in budget.trials=8."
            )
        # In a file ` #` starts a comment; in a command it is part of a name.
        literal = key == "name" or (" #" in value and value[0] not in "[{'\"")
        # A repeated key takes its later place, after any change to a part of it.
        parsed.pop(key, None)
        parsed[key] = _checked(
            key, value if literal else parse_yaml(value, f"the override {key:.60}")
        )
    return parsed


def _checked(key: str, value: Any) -> Any:
    """The value as plain data. It is refused if it would nest deeper than a space file may."""
    level = [value]
    for _ in range(MOST_DEPTH - key.count(".")):
        mappings = (each.values() if isinstance(each, Mapping) else each for each in level)
        level = [
            m for each in mappings if isinstance(each, list | tuple | ValuesView) for m in each
        ]
    if level:
        raise InputError(f"the override {key:.60}: nested more than {MOST_DEPTH} deep.")
    return to_jsonable_python(value)


def override(document: Any, keys: list[str], value: Any, at: str = "") -> Any:
    """A copy of `document` with one value replaced. YAML aliases of it keep the old value."""
    if not keys:
        return value
    key, rest = keys[0], keys[1:]
    if isinstance(document, list):
        if not (key.isdecimal() and int(key) < len(document)):
            raise InputError(f"{at} is a list of {len(document)}, with no item {key!r}.")
        changed = override(document[int(key)], rest, value, f"{at}.{key}")
        return [*document[: int(key)], changed, *document[int(key) + 1 :]]
    if isinstance(document, str) and at.startswith("params."):
        document = {"name": document}
    if not isinstance(document, dict) or (key in RANGES + CHOICES and key not in document):
        document = {}
    document = {**document, key: override(document.get(key), rest, value, f"{at}.{key}".strip("."))}
    if key != VARIANT and isinstance(document.get(VARIANT), dict):
        document[VARIANT] = {
            kind: [_override_variant(option, keys, value) for option in options]
            for kind, options in document[VARIANT].items()
            if isinstance(options, list)
        }
    return document


def _override_variant(option: Any, keys: list[str], value: Any) -> Any:
    """Apply an override inside a variant too, whose own value would otherwise win over it."""
    if isinstance(option, dict) and keys[0] in option:
        return override(option, keys, value, "params.variant")
    return option
