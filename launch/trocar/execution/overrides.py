"""Remembering a sweep's overrides from one run to the next."""

import json
import os
import shlex
import unicodedata
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from trocar.storage.home import Home
from trocar.store.header import Override
from trocar.store.record import Record
from trocar.text import without_secrets
from trocar_spaces import Overrides, Space, load_space
from trocar_spaces.loading import Source, read_space
from trocar_spaces.paths import absolute
from trocar_spaces.syntax import is_overridden, parse_overrides
from trocar_trainables import InputError

SUBMITTED = "trocar-submitted.json"
"""Lies beside a job's space, and holds the file and the overrides that it was made from."""
_PLACES = ("code", "folder")
"""The keys that say where the code is. A job has its own copy."""


def load_as_before(
    source: Source, overrides: Overrides, home: Home, tell: Callable[[str], None]
) -> tuple[Space, dict[str, Override]]:
    """Load a space with the overrides of its sweep's last run, then these. Returns all of them."""
    (document, folder), given = read_space(source), parse_overrides(overrides)
    name = unicodedata.normalize("NFC", str(given.get("name", document["name"])))
    if is_job := (folder / SUBMITTED).exists():
        document, given = json.loads((folder / SUBMITTED).read_bytes())
    kept, lapsed = dict[str, Any](), dict[str, Any]()
    for key, override in _of_last_run(home, name, tell).items():
        if not (is_overridden(key, given) or (is_job and key.startswith(_PLACES))):
            is_edited = override["in_file"] != _value_at(document, key)
            (lapsed if is_edited else kept)[key] = override["value"]
    if lapsed:
        tell(f"The file has been edited, and now decides in place of: {as_words(lapsed)}")
    if kept:
        tell(f"The overrides of the last run still apply: {as_words(kept)}")
    space = load_space(source, kept | given)
    if is_job and space.folder:
        space = Space.model_validate(as_sent(space))
    return space, {
        key: Override(value=value, in_file=_value_at(document, key))
        for key, value in _anchored(kept | given, space).items()
    }


def as_sent(space: Space) -> dict[str, Any]:
    """A script's space with its code relative to its folder, whose path differs on every node."""
    code = (os.path.relpath(path, space.folder) for path in space.code)
    inside = [path for path in code if Path(path).parts[:1] != ("..",)]
    return space.model_dump(mode="json") | {"folder": ".", "code": inside}


def as_submitted(source: str | Path, given: dict[str, Any], space: Space) -> str:
    """The content of `SUBMITTED`."""
    parts = read_space(source)[0], _anchored(given, space)
    return json.dumps([{k: v for k, v in p.items() if not k.startswith(_PLACES)} for p in parts])


def as_words(overrides: Mapping[str, Any]) -> str:
    words = (f"{k}={v if isinstance(v, str) else json.dumps(v)}" for k, v in overrides.items())
    return without_secrets(shlex.join(words))


def _of_last_run(home: Home, name: str, tell: Callable[[str], None]) -> dict[str, Override]:
    if "/" in name or not (store := home.sweep(name)).exists():
        return {}
    try:
        record = Record.open(store.open_journal())
    except InputError:
        with store.driving(), store.take_journal() as journal:
            record = Record.taken_over(journal, tell)
    # Before any epoch, an override may well be what kept the sweep from training.
    return record.header.overrides if record and record.has_trained else {}


def _anchored(overrides: dict[str, Any], space: Space) -> dict[str, Any]:
    """The overrides other than `name`, with their paths absolute as in the space that they gave."""
    loaded = space.model_dump(mode="json", include={"params", "data", *_PLACES})
    anchored: dict[str, Any] = {}
    for key, value in overrides.items():
        if key == "code" and value:
            # The space's own list also has this run's folders, which the next run must not get.
            paths = [value] if isinstance(value, str) else value
            anchored[key] = [absolute(path, Path.cwd()) for path in paths]
        elif key.split(".")[0] not in loaded or value is None:
            anchored[key] = value
        # A later override may have replaced the place that this one set.
        elif (found := _value_at(loaded, key)) is not None:
            anchored[key] = found
    anchored.pop("name", None)
    return anchored


def _value_at(document: Any, key: str) -> Any:
    """What a dotted key leads to, or the plain value at which it ends early."""
    for part in key.split("."):
        if isinstance(document, list):
            document = {str(index): item for index, item in enumerate(document)}
        if isinstance(document, dict):
            document = document.get(part)
    return document
