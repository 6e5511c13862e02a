"""Remembering a sweep's overrides from one run to the next."""

import json
import os
import shlex
import unicodedata
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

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


class Loaded(NamedTuple):
    space: Space
    overrides: dict[str, Override]
    """All that apply, in order."""
    document: dict[str, Any]
    """The space as its file has it."""

    def changed(self, changes: dict[str, Any]) -> "Loaded":
        """With changes that a request has brought. They last as overrides do."""
        places = self.space.model_dump(include=set(_PLACES))
        # Only what is overridden may contradict `search.start`.
        again = {k: v["value"] for k, v in self.overrides.items() if k.startswith("params")}
        again = {key: value for key, value in again.items() if not is_overridden(key, changes)}
        space = load_space(self.space.model_dump(mode="json"), again | changes)
        space, overrides = Space.model_validate(space.model_dump() | places), dict(self.overrides)
        for key, value in _anchored(changes, space).items():
            replaces: dict[str, Any] = {}
            for other, before in list(overrides.items()):
                if is_overridden(other, [key]) or is_overridden(key, [other]):
                    replaces |= before.get("replaces", {other: before["value"]})
                if is_overridden(other, [key]):
                    del overrides[other]
            in_file = _value_at(self.document, key)
            overrides[key] = Override(value=value, in_file=in_file, replaces=replaces)
        return Loaded(space, overrides, self.document)


def load_as_before(
    source: Source, overrides: Overrides, home: Home, tell: Callable[[str], None]
) -> Loaded:
    """Load a space with the overrides of its sweep's last run, then these."""
    (document, folder), given = read_space(source), parse_overrides(overrides)
    name = unicodedata.normalize("NFC", str(given.get("name", document["name"])))
    if is_job := (folder / SUBMITTED).exists():
        document, given = json.loads((folder / SUBMITTED).read_bytes())
    kept, lapsed, last = dict[str, Any](), dict[str, Any](), _of_last_run(home, name, tell)
    edited = {key for key in last if last[key]["in_file"] != _value_at(document, key)}
    # The command that began a sweep also resumes it, and must not undo what was asked for since.
    stale = [pair for key in last.keys() - edited for pair in last[key].get("replaces", {}).items()]
    given = {key: value for key, value in given.items() if (key, value) not in stale}
    for key, override in last.items():
        if not (is_overridden(key, given) or (is_job and key.startswith(_PLACES))):
            (lapsed if key in edited else kept)[key] = override["value"]
    if lapsed:
        tell(f"The file has been edited, and now decides in place of: {as_words(lapsed)}")
    if kept:
        tell(f"The overrides of the last run still apply: {as_words(kept)}")
    space = load_space(source, kept | given)
    if is_job and space.folder:
        space = Space.model_validate(as_sent(space))
    applied = {
        key: Override(value=value, in_file=_value_at(document, key))
        for key, value in _anchored(kept | given, space).items()
    }
    for key in (key for key in kept.keys() & applied.keys() if "replaces" in last[key]):
        applied[key]["replaces"] = last[key]["replaces"]
    return Loaded(space, applied, document)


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
    if record is None:
        return {}
    # Before any epoch, an override of its command may well be what kept the sweep from training.
    return {
        k: v for k, v in record.header.overrides.items() if record.has_trained or "replaces" in v
    }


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
