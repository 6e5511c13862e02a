"""Resuming a sweep, and refusing changes that would make new trials incomparable with old ones."""

import shlex
from dataclasses import replace
from typing import Any

from trocar.analysis.verdict import trials_text
from trocar.execution.input_files import InputFiles
from trocar.store.header import Pin, Splitting
from trocar.store.home import SweepFolder
from trocar.store.journal import open_storage
from trocar.store.record import Record
from trocar_spaces import Space
from trocar_spaces.matching import carry_over, differences, drawn_dimensions
from trocar_spaces.paths import data_paths
from trocar_spaces.validation import wider_bounds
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
    # The data's paths may change if its fingerprint shows that the content is the same.
    movable = fingerprint is not None and fingerprint == record.header.fingerprint
    changes = differences(_fixed_settings(record.space, movable), _fixed_settings(space, movable))
    if problem := _params_problem(record, space):
        changes += [*differences(record.space.params, space.params, "params"), problem]
    if fingerprint != record.header.fingerprint:
        changes.append(f"the data's content: {record.header.fingerprint} -> {fingerprint}")
    edited = [] if accept_changes else files.changed_since(record.header.environments[-1])
    if not (changes or edited):
        return record
    if not any(trial.history for trial in record.trials):
        # No epoch would be lost, and the change probably mends what kept the sweep from training.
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


def settled_splitting(record: Record | None, pins: dict[str, Pin]) -> Splitting | None:
    """The record's splitting, if trials have trained with it and from the same models."""
    if record and any(trial.history for trial in record.trials):
        same = record.header.environments[-1].models == pins
        return record.header.splitting if same else None
    return None


def require_same_validation(record: Record | None, splitting: Splitting) -> None:
    """Raise `InputError` if new trials would validate on other videos than the earlier ones."""
    if (
        record
        and any(t.history for t in record.trials)
        and record.header.splitting.search != splitting.search
    ):
        raise InputError(
            "the registered models in the space have changed, and with them the videos that can "
            "be validated on. Undo that to resume the sweep, or start another with name=..."
        )


def is_done(record: Record, space: Space) -> bool:
    """Whether a run would find nothing to do."""
    before, now = (each.model_dump(exclude={"code"}) for each in (record.space, space))
    return before == now and record.header.finished and not record.failed


def note_accepted(record: Record, files: InputFiles) -> None:
    """Record accepted changes in a sweep that has nothing left to train."""
    last, now = record.header.environments[-1], files.environment()
    if accepted := files.changed_since(last):
        added = replace(last, files=now.files, moved=last.moved | now.moved, accepted=accepted)
        record.update(environments=[*record.header.environments, added])


def begin_run(
    record: Record | None,
    folder: SweepFolder,
    space: Space,
    fingerprint: str | None,
    files: InputFiles,
) -> Record:
    """Create the record, or note in it that a new run begins."""
    bounds = wider_bounds(space)
    space, environment = files.as_recorded(space), files.environment()
    if record is None:
        record = Record.create(open_storage(folder), space, fingerprint, environment)
    else:
        accepted = files.changed_since(record.header.environments[-1])
        record.begin_run(space, replace(environment, accepted=accepted))
    record.update(wider_bounds=bounds)
    return record


def _params_problem(record: Record, space: Space) -> str | None:
    """Why the record's trials cannot be kept under the space's `params`. None if they can."""
    if space.params == record.space.params:
        return None
    old, new = record.space.tree, space.tree
    carried = {trial: carry_over(trial.choices, old, new) for trial in record.searched}
    if outside := [trial for trial, choices in carried.items() if choices is None]:
        return (
            f"That leaves {trials_text(outside)} outside the space. You may widen ranges and add "
            "options, but every value that was tried must stay."
            + " If an earlier run widened the space with an override, give that override again."
            * bool(record.header.space_changes)
        )
    if space.is_grid and any(
        drawn_dimensions(old, trial.choices) != drawn_dimensions(new, choices or {})
        for trial, choices in carried.items()
    ):
        return (
            "A grid's cells share their draws from the ranges and choices beside it, so those "
            "cannot change. You may add options to the grid itself."
        )
    return None


def _fixed_settings(space: Space, movable: bool) -> dict[str, Any]:
    """The settings, apart from `params`, that a trial's score depends on. They cannot change."""
    paths = data_paths(space) if movable else []
    return {
        **space.model_dump(mode="json", include={"pipeline", "objective", "constraints"}),
        "data": _without_paths(space.data, paths),
        "budget": {"epochs": space.budget.epochs},
        "search": {
            **space.search.model_dump(include={"reduction", "seed"}),
            # Left out, it gives the same rungs as 1.
            "first_rung": space.search.first_rung or 1,
            "early_stopping": space.early_stopping,
            "grid": space.is_grid,
        },
    }


def _without_paths(value: Any, paths: list[str]) -> Any:
    if isinstance(value, dict):
        return {key: _without_paths(member, paths) for key, member in value.items()}
    return "a path" if value in paths else value
