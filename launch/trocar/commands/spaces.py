"""`trocar spaces` and `schema`: the shipped spaces, and the keys of a space file."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal, get_args, get_origin

from pydantic import BaseModel
from pydantic_core import to_jsonable_python

from trocar_spaces import Space, shipped_spaces
from trocar_spaces.space import Confirm
from trocar_trainables import InputError
from trocar_trainables.pipeline import Capabilities, find_pipeline
from trocar_trainables.settings import Component
from trocar_trainables.user_code.imports import add_code
from trocar_trainables.wording import suggest


def spaces(name: str | None = None) -> dict[str, str]:
    """Read the spaces that ship with trocar.

    Args:
        name: The one to read. Left out, all are read.

    Returns:
        Each space's YAML text, by name.

    Raises:
        InputError: No shipped space has that name.
    """
    shipped = shipped_spaces()
    if name is not None and name not in shipped:
        raise InputError(f"no shipped space {name!r}: {suggest(name, shipped)}")
    return {key: file.read_text("utf-8") for key, file in shipped.items() if name in (None, key)}


def schema(pipeline: str | None = None) -> dict[str, Any]:
    """Describe the keys of a space file.

    Args:
        pipeline: `segmentation`, `reports`, or `module:Class`.

    Returns:
        Without a pipeline, the JSON Schema with which an editor can check and complete a file.
        With one, every dotted key of its spaces, with its `meaning` and any `default`.

    Raises:
        InputError: There is no such pipeline.
    """
    if pipeline is None:
        either = [{"required": ["pipeline"]}, {"required": ["command", "metrics"]}]
        return Space.model_json_schema() | {"required": [], "anyOf": either}
    add_code([str(Path.cwd())])
    found = find_pipeline(pipeline)
    sections: dict[str, Any] = {"confirm": Confirm(), "params": found.Params.model_construct()}
    if data := Capabilities.of(found).Data:
        sections["data"] = data.model_construct()
    return dict(_keys(Space.model_construct(**sections)))


def as_text(keys: dict[str, Any]) -> str:
    """One line for each key, so that `grep` finds its default and its meaning together."""
    lines = []
    for key, about in keys.items():
        setting = f"{key}={json.dumps(about['default'])}" if "default" in about else key
        lines.append(f"{setting:42}  {about['meaning']}".rstrip())
    return "\n".join(lines)


def _keys(defaults: BaseModel, prefix: str = "") -> Iterator[tuple[str, dict[str, Any]]]:
    for name, field in type(defaults).model_fields.items():
        key, default = prefix + (field.alias or name), getattr(defaults, name, None)
        options = get_args(field.annotation) if get_origin(field.annotation) is Literal else ()
        if isinstance(default, Component):
            options, default = tuple(default.built_in), default.name
        listed = f"[{'|'.join(map(str, options))}]" if options else ""
        meaning = " ".join(f"{field.description or ''} {listed}".split())
        if isinstance(default, BaseModel):
            yield key, {"meaning": meaning}
            yield from _keys(default, f"{key}.")
        elif field.is_required():
            yield key, {"meaning": meaning}
        else:
            yield key, {"meaning": meaning, "default": to_jsonable_python(default, fallback=repr)}
