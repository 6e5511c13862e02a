"""Asking something of a sweep, from any machine that can write its home. No pipeline is needed.

A request is checked here as far as the record tells, so that a mistake is refused at once. The
driver checks it again.
"""

import time
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from pydantic import ValidationError

from trocar.errors import RunError
from trocar.execution.changes import unfit_changes
from trocar.execution.overrides import as_words
from trocar.storage.sweep import SweepStore
from trocar.store.record import Record
from trocar.store.requests import Request, waiting
from trocar.store.trial import Trial
from trocar_spaces import Space
from trocar_spaces.picking import picked
from trocar_spaces.syntax import override
from trocar_trainables import InputError
from trocar_trainables.settings import describe

STEERABLE = ("budget", "params", "conditions", "confirm", "search")
_PATIENCE = 60
"""The seconds to wait for a driver's answer."""


def ask(store: SweepStore, request: Request, patience: float = _PATIENCE) -> str:
    """Send a request, and say what came of it. Raises `InputError` if it is refused."""
    record = Record.read(store)
    space = record.space
    for earlier in waiting(record, store).values():
        with suppress(InputError):
            space = (
                changed_space(record, space, earlier.values) if earlier.kind == "extend" else space
            )
    check(record, space, request)
    number, deadline, seen = request.send(store), time.monotonic() + patience, 0
    while True:
        is_running = store.is_running()
        if seen != (seen := store.journal_version()):
            for act in Record.read(store).header.acts:
                if act["request"] == number and act["refused"]:
                    raise InputError(act["text"])
                if act["request"] == number:
                    return act["text"]
        if not is_running:
            return f"{store.name} is not running. The command that started it will carry this out."
        if time.monotonic() > deadline:
            return f"The driver of {store.name} is busy. It will carry this out when it can."
        time.sleep(0.3)


def halt(store: SweepStore) -> str:
    """Have a sweep's driver stop as it does for SIGTERM, wait until it has, and say so."""
    if not store.is_running():
        return f"{store.name} is not running."
    Request("halt", driver=(fence := store.last_fence())).send(store)
    deadline = time.monotonic() + 2 * _PATIENCE
    while store.is_running() and store.last_fence() == fence:
        if time.monotonic() > deadline:
            raise RunError(f"the driver of {store.name} is busy. It will stop when it can.")
        time.sleep(0.3)
    return f"{store.name} has stopped. The command that started it carries on from here."


def check(record: Record, space: Space, request: Request) -> None:
    """Raise `InputError` for a request that does not fit the sweep."""
    trial = None if request.trial is None else record.trial(request.trial)
    if request.kind == "extend":
        changed_space(record, space, request.values)
    elif request.values and request.kind == "add":
        picked(space.tree, request.values, trial.choices if trial else {})
    elif trial:
        require_unfinished(record, trial)
    else:
        raise InputError("give KEY=VALUE for the parameters to train, or --trial N.")


def require_unfinished(record: Record, trial: Trial) -> None:
    if (state := record.state(trial)) in ("completed", "diverged"):
        raise InputError(f"trial {trial.number} has {state} already.")


def changed_space(record: Record, space: Space, changes: Mapping[str, Any]) -> Space:
    """Raises `InputError` unless the record's trials could be kept under these changes."""
    if not changes:
        raise InputError("give KEY=VALUE for what is to change, as in budget.trials=80.")
    if others := [key for key in changes if key.split(".")[0] not in STEERABLE]:
        raise InputError(
            f"{others[0]}: only keys under {', '.join(STEERABLE)} can be changed this way. For "
            "others, stop the sweep and run it again."
        )
    document = space.model_dump(mode="json")
    for key, value in changes.items():
        document = override(document, key.split("."), value)
    try:
        changed = Space.model_validate({k: v for k, v in document.items() if v is not None})
    except ValidationError as error:
        raise InputError(*describe(error)) from None
    if unfit := unfit_changes(record, changed):
        lines = "".join(f"\n  {line}" for line in unfit)
        raise InputError(f"{as_words(changes)} would make the trials incomparable:{lines}")
    return changed


def changes_between(old: Space, new: Space) -> dict[str, Any]:
    """The overrides that turn one into the other, wherever their code lies."""
    before, after = (
        each.model_dump(mode="json", exclude={"code", "folder"}) for each in (old, new)
    )
    changes: dict[str, Any] = {}
    for section in before | after:
        was: Any = before.get(section)
        now: Any = after.get(section)
        are_alike = isinstance(was, dict) and isinstance(now, dict) and was.keys() == now.keys()
        if are_alike and not any("." in key for key in now):
            changes |= {f"{section}.{key}": now[key] for key in now if now[key] != was[key]}
        elif was != now:
            changes[section] = now
    return changes
