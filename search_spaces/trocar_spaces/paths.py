"""Making a space's paths absolute. The pipeline's models say which values are paths."""

import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from trocar_spaces.keywords import CHOICES
from trocar_spaces.space import Space
from trocar_spaces.tree import to_params
from trocar_spaces.validation import extremes

_WEIGHTS = (".bin", ".ckpt", ".h5", ".npy", ".npz", ".onnx", ".pt", ".pth", ".safetensors")

Base = Callable[[str], Path]
"""The folder that the value at a dotted key is relative to."""


def absolute(path: str, base: Path) -> str:
    # Not `resolve`: a link such as /data is often what all nodes share, and its target is not.
    return os.path.normpath(base / Path(path).expanduser())


def anchor_paths(space: Space, base: Base) -> dict[str, Any]:
    """The space's `data` and `params`, with every path absolute."""
    if model := space.capabilities.Data:
        in_data = _declared(model, space.data)
    else:
        root = space.data.get("root")
        in_data = {("root", Path(root))} if isinstance(root, str) and "://" not in root else set()
    return {
        "data": _anchor(space.data, in_data, base, ["data"]),
        "params": _anchor(space.params, param_paths(space), base, ["params"]),
    }


def param_paths(space: Space) -> set[tuple[str, Path]]:
    """Every path that some configuration has, with the last part of its key."""
    return {(key, path) for key, path in _given_paths(space) if not _is_model(path)}


def model_uris(space: Space) -> list[str]:
    """The registered models that stand in place of a path, such as `models:/NAME@champion`."""
    return sorted({str(path) for _, path in _given_paths(space) if _is_model(path)})


def _is_model(path: Path) -> bool:
    return path.parts[:1] == ("models:",)


def _given_paths(space: Space, text_too: bool = False) -> set[tuple[str, Path]]:
    model = space.pipeline_class().Params
    configurations = (to_params(space.tree, space.complete(known)) for known in extremes(space))
    return {found for params in configurations for found in _declared(model, params, text_too)}


def param_files(space: Space) -> set[Path]:
    """The existing files that some configuration names, as a path or as text.

    A folder stands for the weights in it.
    """
    files: set[Path] = set()
    for _, path in _given_paths(space, text_too=True):
        # Unlike `Path`'s methods, these take any text, however long.
        if os.path.isdir(path):  # noqa: PTH112
            files |= {file for file in path.glob("*") if file.suffix in _WEIGHTS}
        else:
            files.add(path)
    return {file for file in files if os.path.isfile(file)}  # noqa: PTH113


def substitute(value: Any, paths: Mapping[str, str]) -> Any:
    """Nested data with some paths replaced by others."""
    if isinstance(value, dict):
        return {key: substitute(member, paths) for key, member in value.items()}
    if isinstance(value, list):
        return [substitute(item, paths) for item in value]
    return paths.get(value, value) if isinstance(value, str) else value


def data_paths(space: Space) -> list[str]:
    """The files and folders that the space's `data` names."""
    model = space.capabilities.Data
    if model:
        return sorted(str(path) for _, path in _declared(model, space.data))
    root = space.data.get("root")
    return [root] if isinstance(root, str) and Path(root).is_absolute() else []


def _declared(model: Any, given: dict[str, Any], text_too: bool = False) -> set[tuple[str, Path]]:
    # What does not validate is reported once the paths are in place.
    with suppress(ValidationError):
        validated = model.model_validate(given).model_dump(serialize_as_any=True)
        return set(_paths(validated, "", text_too))
    return set()


def _paths(value: Any, key: str, text_too: bool) -> Iterator[tuple[str, Path]]:
    if isinstance(value, Path) or (text_too and isinstance(value, str) and {*"./"} & {*value}):
        yield key, Path(value)
    elif isinstance(value, dict):
        for name, member in value.items():
            yield from _paths(member, name, text_too)
    elif isinstance(value, list | tuple):
        for item in value:
            yield from _paths(item, key, text_too)


def _anchor(value: Any, paths: set[tuple[str, Path]], base: Base, keys: list[str]) -> Any:
    if isinstance(value, dict):
        return {
            key: _anchor(member, paths, base, keys if key in CHOICES else [*keys, key])
            for key, member in value.items()
        }
    if isinstance(value, list):
        return [_anchor(item, paths, base, keys) for item in value]
    if isinstance(value, str) and (keys[-1], Path(value)) in paths:
        return absolute(value, base(".".join(keys)))
    return value
