"""Loading a space from a file or a shipped name, with its overrides."""

import shlex
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pydantic import ValidationError
from pydantic_core import PydanticSerializationError

from trocar_spaces.misspelt import misspelt_keys
from trocar_spaces.paths import absolute, anchor_paths
from trocar_spaces.scripts import complete_script
from trocar_spaces.space import Space
from trocar_spaces.syntax import (
    MOST_BYTES,
    Overrides,
    is_overridden,
    override,
    parse_overrides,
    parse_yaml,
)
from trocar_spaces.validation import check_interface, find_problems
from trocar_spaces.wandb import is_sweep_file
from trocar_trainables import InputError
from trocar_trainables.settings import describe
from trocar_trainables.wording import suggest

Source = str | Path | Mapping[str, Any]
"""The path of a space file, the name of a shipped space, or a space's keys, with its `name`."""


def shipped_spaces() -> dict[str, Path]:
    """The file of each space that ships with trocar, by name."""
    files = (Path(__file__).parent / "shipped").glob("*.yaml")
    return dict(sorted((file.stem, file) for file in files))


def is_shipped(source: str | Path) -> bool:
    """Whether this names a shipped space. A path such as `./demo` does not."""
    return isinstance(source, str) and source in shipped_spaces()


def load_space(source: Source, overrides: Overrides = ()) -> Space:
    """Read a space, apply overrides, and check it against its pipeline. No data is read.

    Args:
        source: The path of a space file, the name of a shipped space, or a space's keys.
        overrides: Changes to the space, as words such as `budget.trials=80`, or as a mapping from
            dotted keys to values.

    Returns:
        The space, with every path in it absolute.

    Raises:
        InputError: With a message for each mistake in the file or the overrides.
    """
    document, folder = read_space(source)
    shown = document["name"] if isinstance(source, Mapping) else source
    return _load(document, str(shown), folder, overrides)


def read_space(source: Source) -> tuple[dict[str, Any], Path]:
    """A space's file as it is written, with its name, and the folder that its paths start from."""
    if isinstance(source, Mapping):
        try:
            return _without_blanks({"name": "sweep"} | parse_overrides(source)), Path.cwd()
        except PydanticSerializationError as error:
            raise InputError(
                f"params: {error}. Give names and numbers, and look objects up in the function."
            ) from None
    shipped = shipped_spaces()
    if Path(source).is_file():
        file = Path(absolute(str(source), Path.cwd()))
        folder = file.parent
    elif str(source) in shipped:
        file, folder = shipped[str(source)], Path.cwd()
    else:
        raise InputError(
            f"{source} is neither a file nor a shipped space: {suggest(str(source), shipped)}"
        )
    with file.open("rb") as stream:
        document = parse_yaml(stream.read(MOST_BYTES + 1), str(source))
    if not isinstance(document, dict):
        raise InputError(
            f"{source}: a space is a mapping with keys such as `pipeline` and `params`. "
            "`trocar spaces demo` prints one."
        )
    if is_sweep_file(document):
        again = shlex.join(["trocar", "init", str(source)])
        raise InputError(f"{source} is a W&B sweep file. To make a space from it, run: {again}")
    return {"name": file.stem} | _without_blanks(document), folder


def folder_space(folder: Path, pipeline: str, overrides: Overrides = ()) -> Space:
    """A space for scoring a data folder. The folder's own `space.yaml` may give its settings."""
    root, data = Path(absolute(str(folder), Path.cwd())), dict[str, Any]()
    if (file := root / "space.yaml").is_file():
        with file.open("rb") as stream:
            own = parse_yaml(stream.read(MOST_BYTES + 1), str(file))
        if isinstance(own, dict) and own.get("pipeline") == pipeline:
            data = own.get("data") or {}
    document = {"name": "data", "pipeline": pipeline, "data": {**data, "root": str(root)}}
    return _load(document, str(folder), root, overrides)


def _load(document: Any, source: str, folder: Path, overrides: Overrides) -> Space:
    changes = parse_overrides(overrides)
    for key, value in changes.items():
        document = override(document, key.split("."), value)
    try:
        return _check(_without_blanks(document), folder, list(changes))
    except ValidationError as error:
        raise InputError(*(f"{source}: {problem}" for problem in describe(error))) from None
    except InputError as error:
        raise InputError(*(f"{source}: {problem}" for problem in error.problems)) from None


def _without_blanks(document: dict[str, Any]) -> dict[str, Any]:
    """A section whose lines are all commented out reads as null, and means its defaults."""
    return {key: value for key, value in document.items() if value is not None}


def _check(document: dict[str, Any], folder: Path, overridden: list[str]) -> Space:
    def base(key: str) -> Path:
        return Path.cwd() if is_overridden(key, overridden) else folder

    code = [absolute(path, base("code")) for path in Space.model_validate(document).code]
    document["code"] = list(dict.fromkeys([*code, str(folder), str(Path.cwd())]))
    if problems := misspelt_keys(Space.model_validate(document)):
        raise InputError(*problems)
    document = complete_script(document, base)
    space = Space.model_validate(document)
    check_interface(space)
    document["objective"] = space.objective or next(iter(space.pipeline_class().metrics))
    # A script's paths start from its folder, wherever that is copied to.
    space = Space.model_validate(document | ({} if space.metrics else anchor_paths(space, base)))
    if problems := find_problems(space, overridden):
        raise InputError(*problems)
    return space
