"""Describing a network, so that an export can rebuild it and equal networks can be recognised."""

import inspect
from dataclasses import dataclass
from pathlib import PurePath
from typing import Any

from pydantic_core import PydanticSerializationError, to_jsonable_python

from trocar_trainables.segmentation.inference import portable
from trocar_trainables.segmentation.inference.bundle import Bundle, bundle
from trocar_trainables.segmentation.models.network import Network
from trocar_trainables.segmentation.params import Head


@dataclass(frozen=True)
class Architecture:
    description: dict[str, Any]
    """The content of `portable.ARCHITECTURE`."""
    code: Bundle
    omitted: list[str]
    """The head's options that are left to their defaults, being paths or more than JSON holds."""


def describe_network(network: Network, head: Head, classes: int) -> Architecture:
    target, name = head.target, head.name
    if name in Head.built_in:
        name = f"{target.__module__}:{target.__name__}"
    module = name.partition(":")[0]
    code = bundle([portable.__name__, module])
    if module.partition(".")[0] in code.packages:
        name = f".{name}"
    parameters = inspect.signature(target).parameters
    options, omitted = {}, []
    for key, value in (head.model_extra or {}).items():
        # JSON would change a default without an annotation, such as a tuple.
        if repr(value) == repr(parameters[key].default):
            continue
        try:
            written = to_jsonable_python(value)
        except PydanticSerializationError:
            omitted.append(key)
            continue
        if _holds_path(written):
            omitted.append(key)
        else:
            options[key] = written
    layout = network.layout
    description = {
        "backbone": {"name": layout.name, "options": layout.options, "multiple": layout.multiple},
        "neck": network.neck_options,
        "head": {"name": name, "options": dict(sorted(options.items()))},
        "classes": classes,
        "size": network.size,
    }
    return Architecture(description, code, omitted)


def _holds_path(value: Any) -> bool:
    if isinstance(value, dict):
        value = [*value, *value.values()]
    if isinstance(value, list):
        return any(map(_holds_path, value))
    return isinstance(value, str) and PurePath(value).is_absolute()
