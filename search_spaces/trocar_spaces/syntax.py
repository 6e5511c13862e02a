"""How a space is written: YAML files, and `KEY=VALUE` changes to them.

Values follow YAML 1.2: `1e-4` is a number, `no` is a word, and a repeated key is an error.
"""

import math
import re
from collections.abc import Hashable, Iterable, Mapping, ValuesView
from typing import Any

import yaml
from pydantic_core import to_jsonable_python

from trocar_spaces.keywords import CHOICES, RANGES, VARIANT
from trocar_trainables import InputError

MOST_BYTES = 256 * 1024
MOST_VALUES = 10_000
MOST_DEPTH = 24

# YAML 1.2's core schema. Digits with a leading zero stay text: they are names, such as video 007.
_SCALARS = {
    "null": r"~|null|Null|NULL|",
    "bool": r"true|True|TRUE|false|False|FALSE",
    "int": r"[-+]?(0|[1-9][0-9_]{0,30})",
    "float": r"[-+]?(([0-9]+\.[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?|[0-9]+[eE][-+]?[0-9]+)",
    "merge": r"<<",
}

Overrides = Iterable[str] | Mapping[str, Any]
"""Words such as `budget.trials=80`, or a mapping from dotted keys to values."""


class _Loader(yaml.SafeLoader):
    yaml_implicit_resolvers = {
        None: [
            (f"tag:yaml.org,2002:{tag}", re.compile(f"^({pattern})$"))
            for tag, pattern in _SCALARS.items()
        ]
    }

    def construct_document(self, node: yaml.Node) -> Any:
        self._values = 0
        self._check(node, 0)
        return super().construct_document(node)

    def _check(self, node: yaml.Node, depth: int) -> None:
        """Walk the document with its aliases expanded, before anything is built from it."""
        self._values += 1
        if self._values > MOST_VALUES:
            raise _error(f"more than {MOST_VALUES:,} values", node)
        if depth > MOST_DEPTH:
            raise _error(f"nested more than {MOST_DEPTH} deep", node)
        if node.tag.rpartition(":")[2] not in (*_SCALARS, "str", "seq", "map"):
            raise _error(f"the tag {node.tag} is not supported; write a plain value", node)
        if isinstance(node, yaml.SequenceNode):
            for item in node.value:
                self._check(item, depth + 1)
        elif isinstance(node, yaml.MappingNode):
            lines: dict[Hashable, int] = {}
            for key, value in node.value:
                if not isinstance(key, yaml.ScalarNode):
                    raise _error("a key must be a word; is a colon or a space missing?", key)
                if ":" in key.value and key.style is None and value.value == "":
                    raise _error(f"{key.value!r} needs a space after its colon", key)
                if key.value in lines:
                    first = lines[key.value]
                    raise _error(f"{key.value!r} is already set on line {first}; keep one", key)
                lines[key.value] = key.start_mark.line + 1
                if key.value != "<<":
                    key.tag = "tag:yaml.org,2002:str"
                self._check(value, depth + 1)


class _Dumper(yaml.SafeDumper):
    """Quotes the text that `_Loader`, or any other reader, would take for something else."""

    yaml_implicit_resolvers = {
        **yaml.SafeDumper.yaml_implicit_resolvers,
        **_Loader.yaml_implicit_resolvers,
    }


def dump_yaml(document: Any) -> str:
    return yaml.dump(document, Dumper=_Dumper, sort_keys=False, allow_unicode=True)


def one_line(value: Any) -> str:
    """A value as YAML on one line, as in `{choice: [a, b]}`."""
    options: dict[str, Any] = {"default_flow_style": True, "width": math.inf, "sort_keys": False}
    text: str = yaml.dump([value], Dumper=_Dumper, allow_unicode=True, **options)
    return text.strip()[1:-1]


def _error(problem: str, node: yaml.Node) -> yaml.MarkedYAMLError:
    return yaml.MarkedYAMLError(problem=problem, problem_mark=node.start_mark)


def parse_yaml(text: bytes | str, source: str) -> Any:
    if len(text) > MOST_BYTES:
        raise InputError(f"{source}: larger than {MOST_BYTES // 1024} KiB. Is it a search space?")
    try:
        return yaml.load(text, _Loader)
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        hint = " Use spaces, not tabs." if "'\\t'" in str(error.problem) else ""
        if error.problem_mark and "\xa0" in (error.problem_mark.buffer or ""):
            hint += " The file holds no-break spaces, as text from a web page does. Use plain ones."
        cause = ", ".join(part for part in (error.context, error.problem) if part)
        raise InputError(f"{source}{line}: {cause}.{hint}") from None
    except yaml.YAMLError as error:
        cause = str(error).splitlines()[0]
        raise InputError(f"{source}: {cause}. Save it as UTF-8 text.") from None
    except (ValueError, KeyError) as error:
        raise InputError(f"{source}: a value does not fit its tag ({error}).") from None
    except RecursionError:
        raise InputError(f"{source}: nested more than {MOST_DEPTH} deep.") from None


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


def is_overridden(key: str, overridden: Iterable[str]) -> bool:
    """Whether one of these dotted keys is `key`, or holds it."""
    return any(f"{key}.".startswith(f"{other}.") for other in overridden)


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
    if not isinstance(document, dict):
        document = {}
    elif key in RANGES + CHOICES and key not in document:
        # Another kind replaces the value, but a range that stays one keeps its step.
        stays = key in RANGES and "step" in document and document.keys() <= {*RANGES, "step"}
        document = {"step": document["step"]} if stays else {}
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
