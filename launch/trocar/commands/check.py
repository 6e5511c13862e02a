"""`trocar check`: checking a space, its data and its resources without training."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from trocar.console.terminal import say, show, table
from trocar.execution.local import LocalExecutor, has_only_these_cores
from trocar.execution.overrides import load_as_before
from trocar.execution.plan import describe_disk, plan
from trocar.execution.preflight import check_params, inspect_data, require_files
from trocar.execution.splitting import plan_splitting
from trocar.search.samplers import find_sampler
from trocar.storage.home import Home, HomePath
from trocar.tracking.models.parents import fetch_parents
from trocar.tracking.server import Server
from trocar_spaces import Overrides, Space
from trocar_spaces.tree import dimensions, to_params
from trocar_spaces.validation import valid_default
from trocar_trainables import DataSummary, InputError
from trocar_trainables.wording import counted


def check(
    space: str | Path, overrides: Overrides = (), *, home: HomePath = None
) -> DataSummary | None:
    """Validate a space, its data and its resources, and estimate its disk use. Nothing trains.

    If trials get GPUs, each node that can hold one runs a kernel.

    Args:
        space: A YAML file, or the name of a shipped space.
        overrides: Changes to the space, as `KEY=VALUE` texts or as a mapping. Those that its
            sweep remembers apply too.
        home: The home. Left out, it is `TROCAR_HOME` or else `./trocar-home`.

    Returns:
        What the pipeline found in its data; None if it has no `inspect`.

    Raises:
        InputError: With every fault of the space, the data and the resources.
    """
    place = Home.at(home)
    loaded = load_as_before(space, overrides, place, say)[0]
    problems: list[str] = []
    summary = None
    with _collecting(problems):
        require_files(loaded)
        check_params(loaded)
    with _collecting(problems):
        find_sampler(loaded)
    with _collecting(problems):
        summary = inspect_data(loaded, place)
        plan_splitting(loaded, place, fetch_parents(loaded, place, {})[1].values())
    for found in summary.tables if summary else ():
        show(table(found.columns, found.rows, found.title))
        say("")
    for note in summary.notes if summary else ():
        say(f"Note: {note}")
    say(f"Pipeline: {loaded.pipeline} can {', '.join(_abilities(loaded))}.")
    for note in _notes(loaded):
        say(f"Note: {note}")
    size, bound = loaded.allowed.count(), "" if loaded.allowed.is_counted else "at most "
    configurations = "" if math.isinf(size) else f", {bound}{counted(size, 'configuration')}"
    searched = counted(len(list(dimensions(loaded.tree))), "dimension")
    say(f"Search: {searched}{configurations}; {plan(loaded)}.")
    if not (server := Server(place)).is_own:
        with _collecting(problems):
            server.checked_client()
    place.disks.require_room()
    with _collecting(problems):
        workers = _check_resources(loaded, place)
    if problems:
        raise InputError(*problems)
    for line in describe_disk(loaded, place, workers) if loaded.can_pause else ():
        say(line)
    say("No errors.")
    return summary


def as_document(
    space: str | Path, overrides: Overrides, home: HomePath, summary: DataSummary | None
) -> dict[str, Any]:
    """What `trocar check --json` prints, given the result of `check`."""
    loaded = load_as_before(space, overrides, Home.at(home), lambda told: None)[0]
    return {
        "pipeline": {"name": loaded.pipeline, "abilities": _abilities(loaded)},
        "data": summary and {**summary.figures, "fingerprint": summary.fingerprint},
        "notes": [*(summary.notes if summary else ()), *_notes(loaded)],
    }


def _abilities(space: Space) -> list[str]:
    if space.script:
        return ["sweep", "pause"] if space.can_pause else ["sweep"]
    return space.capabilities.abilities()


def _notes(space: Space) -> list[str]:
    if script := space.script:
        return script.notes(to_params(space.tree, valid_default(space)), space.budget.epochs)
    return space.capabilities.notes(space.pipeline)


def _check_resources(space: Space, home: Home) -> int:
    """Returns how many trials run at once."""
    if has_only_these_cores(space):
        say(f"Resources: {(local := LocalExecutor.sharing(space)).describe()}.")
        return local.slots
    # Ray takes over a second to import.
    from trocar.execution.ray.allocation import Allocation
    from trocar.execution.ray.connection import connect
    from trocar.execution.ray.gpus import check_gpus

    with connect():
        allocation = Allocation(space, home)
        say(f"Resources: {allocation.describe()}.")
        if allocation.base.gpus and allocation.hosts():
            lines, faults = check_gpus(allocation.hosts(), space)
            for line in lines:
                say(line)
            if faults:
                raise InputError(*faults)
        return int(min(max(allocation.slots(), 1), space.resources.concurrency or math.inf))


@contextmanager
def _collecting(problems: list[str]) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        problems += error.problems
