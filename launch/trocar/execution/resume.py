"""Matching a run of a sweep with its record, and refusing what would make trials incomparable."""

import shlex
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from trocar.analysis.verdict import trials_text
from trocar.execution.input_files import InputFiles
from trocar.execution.overrides import as_words
from trocar.execution.splitting import plan_splitting
from trocar.storage.journal import Journal
from trocar.storage.sweep import SweepStore
from trocar.store.header import Override, Splitting
from trocar.store.migrations.record import complete
from trocar.store.record import Record
from trocar.tracking.models.parents import fetch_parents
from trocar_spaces import Space
from trocar_spaces.matching import carry_over, differences, drawn_dimensions
from trocar_spaces.paths import data_paths
from trocar_spaces.space import TRAINING_KEYS
from trocar_spaces.validation import wider_bounds
from trocar_trainables import InputError


@dataclass(frozen=True)
class Run:
    """What one run of a sweep trains with."""

    store: SweepStore
    journal: Journal
    space: Space
    overrides: dict[str, Override]
    fingerprint: str | None
    files: InputFiles
    warm_start: Sequence[Record] = ()

    def reconcile(self, record: Record | None, accept_changes: bool) -> Record | None:
        """The record to carry on with, or None to start one.

        Raises `InputError` if new trials could not be compared with those in the record. Changes to
        `files` are let through with `accept_changes`.
        """
        files, fingerprint, space = self.files, self.fingerprint, self.space
        if record:
            files.match_moved(record.header.environments[-1])
        if accept_changes:
            files.watch_code_only()
        if record is None:
            return None
        space = files.as_recorded(space)
        # The data's paths may change if its fingerprint shows that the content is the same.
        movable = fingerprint is not None and fingerprint == record.header.fingerprint
        changes = differences(
            _fixed_settings(record.space, movable), _fixed_settings(space, movable)
        )
        if problem := _params_problem(record, space):
            changes += [*differences(record.space.region, space.region), problem]
        if fingerprint != record.header.fingerprint:
            changes.append(f"the data's content: {record.header.fingerprint} -> {fingerprint}")
        edited = [] if accept_changes else files.changed_since(record.header.environments[-1])
        if not (changes or edited):
            return record
        if not record.has_trained:
            # No epoch would be lost, and the change probably mends what kept it from training.
            return None
        lines = [*changes, *(f"{files.paths.get(name, name)} has changed" for name in edited)]
        again = as_words({key: override["value"] for key, override in self.overrides.items()})
        raise InputError(
            f"the sweep {space.name!r} exists, and these changes would make its trials "
            "incomparable:\n"
            + "".join(f"  {line}\n" for line in lines)
            + "Undo them to resume it, or start another with name=... (and, to learn from this "
            f"one, search.warm_start={shlex.quote(space.name)})."
            + " If you only mended a crash, and no result changes, add --accept-changes."
            * (not changes)
            + f" Another sweep takes only the overrides that you give it. This run has: {again}"
            * bool(record.header.overrides and again)
        )

    def is_done(self, record: Record) -> bool:
        """Whether there is nothing to train."""
        before, now = (
            each.model_dump(exclude={"code", "folder"}) for each in (record.space, self.space)
        )
        return before == now and record.header.finished and not record.failed

    def note(self, record: Record) -> None:
        """Record the overrides and the accepted changes in a sweep that is done."""
        last, now = record.header.environments[-1], self.files.environment()
        if accepted := self.files.changed_since(last):
            added = replace(last, files=now.files, moved=last.moved | now.moved, accepted=accepted)
            record.update(environments=[*record.header.environments, added])
        if record.header.overrides != self.overrides:
            record.update(overrides=self.overrides)

    def split(self, record: Record | None) -> Splitting:
        """Fetch the models that the sweep starts from, and choose the videos to validate on.

        Raises `InputError` if new trials would validate on other videos than the earlier ones.
        """
        home, pinned = self.store.home, record.header.environments[-1].models if record else {}
        pins, parents = fetch_parents(self.space, home, pinned)
        self.files.add_models(pins, {uri: home.share(Path(at)) for uri, at in parents.items()})
        before = record.header.splitting if record and record.has_trained else None
        settled = before if pins == pinned else None
        splitting = plan_splitting(self.space, home, parents.values(), settled)
        if before and before.search != splitting.search:
            raise InputError(
                "the registered models in the space have changed, and with them the videos that "
                "can be validated on. Undo that to resume the sweep, or start another with name=..."
            )
        return splitting

    def begin(self, record: Record | None, splitting: Splitting) -> Record:
        """Create the record, or note in it that this run begins."""
        bounds = wider_bounds(self.space)
        space, environment = self.files.as_recorded(self.space), self.files.environment()
        if record is None:
            record = Record.create(self.journal, space, self.fingerprint, environment)
        else:
            accepted = self.files.changed_since(record.header.environments[-1])
            record.begin_run(space, replace(environment, accepted=accepted))
            complete(record, self.store)
        record.update(wider_bounds=bounds, splitting=splitting, overrides=self.overrides)
        return record


def _params_problem(record: Record, space: Space) -> str | None:
    """Why the record's trials cannot be kept under these params and conditions, or None."""
    if space.region == record.space.region:
        return None
    old, new = record.space.tree, space.tree
    carried = {trial: carry_over(trial.choices, old, new) for trial in record.searched}
    if outside := [t for t, c in carried.items() if c is None or space.allowed.broken(c)]:
        return (
            f"That leaves {trials_text(outside)} outside the space. You may widen ranges and add "
            "options, but every value that was tried must stay."
            + " If an earlier run widened the space with an override, give that override again."
            * bool(record.header.space_changes and not record.header.overrides)
        )
    if space.is_grid and any(
        drawn_dimensions(old, trial.choices) != drawn_dimensions(new, choices or {})
        or (drawn_dimensions(old, trial.choices) and space.conditions != record.space.conditions)
        for trial, choices in carried.items()
    ):
        return (
            "A grid's cells share their draws from the ranges and choices beside it, so those "
            "and the conditions cannot change. You may add options to the grid itself."
        )
    return None


def _fixed_settings(space: Space, movable: bool) -> dict[str, Any]:
    """The settings, apart from `params`, that a trial's score depends on. They cannot change."""
    paths = data_paths(space) if movable else []
    return {
        **space.model_dump(mode="json", include=TRAINING_KEYS - {"folder"}),
        "data": _without_paths(space.data, paths),
        "budget": {"epochs": space.budget.epochs},
        "search": {
            **space.search.model_dump(include={"reduction", "seed"}),
            "first_rung": space.search.first_rung or 1,
            "early_stopping": space.early_stopping,
            "grid": space.is_grid,
        },
    }


def _without_paths(value: Any, paths: list[str]) -> Any:
    if isinstance(value, dict):
        return {key: _without_paths(member, paths) for key, member in value.items()}
    return "a path" if value in paths else value
