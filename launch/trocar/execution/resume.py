"""Opening a sweep's record, and refusing a space or data that does not belong in it."""

import json
import shlex
from dataclasses import replace
from typing import Any

from trocar.execution.input_files import InputFiles
from trocar.store.home import SweepFolder
from trocar.store.journal import open_storage
from trocar.store.record import Record
from trocar_spaces import Space
from trocar_spaces.paths import data_paths
from trocar_trainables import InputError


def find_record(
    folder: SweepFolder,
    space: Space,
    fingerprint: str | None,
    files: InputFiles,
    accept_changes: bool,
) -> Record | None:
    """The record to carry on with, or None to start one.

    Raises `InputError` if new trials could not be compared with those in the record. Changes to
    `files` are let through with `accept_changes`.
    """
    record = Record.open(open_storage(folder))
    if record:
        files.match_moved(record.header.environments[-1])
    if accept_changes:
        files.watch_code_only()
    if record is None:
        return None
    space = files.as_recorded(space)
    # Data that its pipeline can fingerprint may move.
    movable = fingerprint is not None and fingerprint == record.header.fingerprint
    changes = _differences(_essence(record.space, movable), _essence(space, movable), "")
    if fingerprint != record.header.fingerprint:
        changes.append(f"the data's content: {record.header.fingerprint} -> {fingerprint}")
    edited = [] if accept_changes else files.changed_since(record.header.environments[-1])
    if not (changes or edited):
        return record
    if not any(trial.history for trial in record.trials):
        # There is nothing to lose, and the change is likely the cure.
        return None
    lines = [*changes, *(f"{files.paths[name]} has changed" for name in edited)]
    raise InputError(
        f"the sweep {space.name!r} exists, and these changes would make its trials incomparable:\n"
        + "".join(f"  {line}\n" for line in lines)
        + "Undo them to resume it, or start another with name=... (and, to learn from this one, "
        f"search.warm_start={shlex.quote(space.name)})."
        + " If you only mended a crash, and no result changes, add --accept-changes."
        * (not changes)
    )


def is_done(record: Record, space: Space) -> bool:
    """Whether a run would find nothing to do."""
    before, now = (each.model_dump(exclude={"code"}) for each in (record.space, space))
    return before == now and record.header.finished and not record.failed


def begin_run(
    record: Record | None,
    folder: SweepFolder,
    space: Space,
    fingerprint: str | None,
    files: InputFiles,
) -> Record:
    """Create the record, or note in it that a new run begins."""
    space, environment = files.as_recorded(space), files.environment()
    if record is None:
        return Record.create(open_storage(folder), space, fingerprint, environment)
    accepted = files.changed_since(record.header.environments[-1])
    record.begin_run(space, replace(environment, accepted=accepted))
    return record


def _essence(space: Space, movable: bool) -> dict[str, Any]:
    """What gives a trial its meaning. How many are run, where, and which next may all change."""
    places = data_paths(space) if movable else []
    return {
        **space.model_dump(mode="json", include={"pipeline", "objective", "constraints", "params"}),
        "data": _without(space.data, places),
        "budget": {"epochs": space.budget.epochs},
        "search": {
            **space.search.model_dump(include={"first_rung", "reduction", "seed"}),
            "early_stopping": space.early_stopping,
            "grid": space.is_grid,
        },
    }


def _without(value: Any, places: list[str]) -> Any:
    if isinstance(value, dict):
        return {key: _without(member, places) for key, member in value.items()}
    return "a path" if value in places else value


def _differences(old: Any, new: Any, key: str) -> list[str]:
    if old == new:
        return []
    if isinstance(old, dict) and isinstance(new, dict):
        return [
            change
            for name in old | new
            for change in _differences(old.get(name, ...), new.get(name, ...), f"{key}.{name}")
        ]
    before, after = (
        "not set" if v is ... else json.dumps(v, ensure_ascii=False) for v in (old, new)
    )
    return [f"{key[1:]}: {before} -> {after}"]
