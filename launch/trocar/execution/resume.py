"""Matching a run of a sweep with its record, and refusing what would make trials incomparable."""

import shlex
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from trocar.environment import user
from trocar.execution.changes import unfit_changes
from trocar.execution.input_files import InputFiles
from trocar.execution.overrides import as_words
from trocar.execution.splitting import plan_splitting
from trocar.storage.journal import Journal
from trocar.storage.sweep import SweepStore
from trocar.store.header import Override, Splitting
from trocar.store.migrations.record import complete
from trocar.store.record import Record
from trocar.store.requests import waiting
from trocar.tracking.models.parents import fetch_parents
from trocar_spaces import Space
from trocar_spaces.paths import data_paths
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
    accept_changes: bool = False

    def reconcile(self, record: Record | None) -> Record | None:
        """The record to carry on with, or None to start one.

        Raises `InputError` if new trials could not be compared with those in the record. Changes to
        `files` are let through with `accept_changes`.
        """
        files, fingerprint, space = self.files, self.fingerprint, self.space
        if record:
            files.match_moved(record.header.environments[-1])
        if self.accept_changes:
            files.watch_code_only()
        if record is None:
            return None
        space = files.as_recorded(space)
        # The data's paths may change if its fingerprint shows that the content is the same.
        is_same = fingerprint is not None and fingerprint == record.header.fingerprint
        movable = [*data_paths(record.space), *data_paths(space)] if is_same else []
        changes = unfit_changes(record, space, movable)
        if fingerprint != record.header.fingerprint:
            changes.append(f"the data's content: {record.header.fingerprint} -> {fingerprint}")
        edited = [] if self.accept_changes else files.changed_since(record.header.environments[-1])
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
        is_due = record.failed or waiting(record, self.store)
        return before == now and record.header.finished and not is_due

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
        owner = record.header.owner or user()
        record.update(
            wider_bounds=bounds, splitting=splitting, overrides=self.overrides, owner=owner
        )
        return record
