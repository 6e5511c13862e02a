"""Making a space's paths absolute. The pipeline's models say which values are paths."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

from trocar_spaces.keywords import CHOICES
from trocar_spaces.space import Space
from trocar_spaces.tree import to_params
from trocar_spaces.validation import extremes
from trocar_trainables.paths import as_given, declared_paths, on_this_machine
from trocar_trainables.storage.bucket import Bucket

_WEIGHTS = (".bin", ".ckpt", ".h5", ".npy", ".npz", ".onnx", ".pt", ".pth", ".safetensors")

Base = Callable[[str], Path]
"""The folder that the value at a dotted key is relative to."""


def absolute(path: str, base: Path) -> str:
    if bucket := Bucket.at(path):
        return bucket.address()
    # Not `resolve`: a link such as /data is often what all nodes share, and its target is not.
    return os.path.normpath(base / Path(path).expanduser())


def anchor_paths(space: Space, base: Base) -> dict[str, Any]:
    """The space's `data` and `params`, with every path absolute."""
    in_data = declared_paths(space.capabilities.Data, space.data)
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
    return {found for params in configurations for found in declared_paths(model, params, text_too)}


def param_files(space: Space) -> set[Path]:
    """The existing files that some configuration names, as a path or as text.

    A folder stands for the weights in it.
    """
    files: set[Path] = set()
    for path in (on_this_machine(given) for _, given in _given_paths(space, text_too=True)):
        # Unlike `Path`'s methods, these take any text, however long.
        if os.path.isdir(path):  # noqa: PTH112
            files |= {file for file in path.glob("*") if file.suffix in _WEIGHTS}
        else:
            files.add(path)
    return {file for file in files if os.path.isfile(file)}  # noqa: PTH113


def data_paths(space: Space) -> list[str]:
    """The files and folders that the space's `data` names, on a disk or in a bucket."""
    paths = (path for _, path in declared_paths(space.capabilities.Data, space.data))
    return sorted(as_given(path) for path in paths if path.is_absolute() or Bucket.at(path))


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
