"""The paths among a space's values, and bringing those in a bucket to this machine."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from trocar_trainables.errors import InputError
from trocar_trainables.storage.bucket import Bucket


def declared_paths(
    model: Any, given: dict[str, Any], text_too: bool = False
) -> set[tuple[str, Path]]:
    """The values that a pydantic model takes as paths, each with the last part of its key.

    Without a model, only `root` is one.
    """
    if model is None:
        root = given.get("root")
        is_path = isinstance(root, str) and ("://" not in root or Bucket.at(root))
        return {("root", Path(given["root"]))} if is_path else set()
    # What does not validate is reported once the paths are in place.
    with suppress(ValidationError):
        validated = model.model_validate(given).model_dump(serialize_as_any=True)
        return set(_paths(validated, "", text_too))
    return set()


def _paths(value: Any, key: str, text_too: bool) -> Iterator[tuple[str, Path]]:
    if isinstance(value, Path) or (text_too and _looks_like_path(value)):
        yield key, Path(value)
    elif isinstance(value, dict):
        for name, member in value.items():
            yield from _paths(member, name, text_too)
    elif isinstance(value, list | tuple):
        for item in value:
            yield from _paths(item, key, text_too)


def _looks_like_path(value: Any) -> bool:
    return isinstance(value, str) and bool({*"./"} & {*value}) and "://" not in value


def substitute(value: Any, paths: Mapping[str, str]) -> Any:
    """Nested data with some paths replaced by others."""
    if isinstance(value, dict):
        return {key: substitute(member, paths) for key, member in value.items()}
    if isinstance(value, list):
        return [substitute(item, paths) for item in value]
    return paths.get(value, value) if isinstance(value, str) else value


def as_given(path: Path) -> str:
    """`Path` drops one of the slashes in `s3://`."""
    return bucket.address() if (bucket := Bucket.at(path)) else str(path)


def on_this_machine(path: Path, visit: str = "") -> Path:
    """A path itself or, for one in a bucket, an up-to-date copy. See `Bucket.fetch` for `visit`."""
    if not (place := Bucket.at(path)):
        return path
    folder, _, name = place.prefix.rpartition("/")
    parent = Bucket(place.bucket, folder)
    if (copy := place.fetch("", visit)).is_dir() or (name and parent.fetch(name, visit).exists()):
        return copy
    raise InputError(f"{place.address()} holds nothing.")


def with_local_paths(model: Any, given: dict[str, Any], visit: str = "") -> dict[str, Any]:
    """`given` with each path that lies in a bucket replaced by that of its copy."""
    paths = declared_paths(model, given) if "://" in repr(given) else ()
    remote = {as_given(path): path for _, path in paths if Bucket.at(path)}
    copies = {url: str(on_this_machine(path, visit)) for url, path in remote.items()}
    return dict(substitute(given, copies))
