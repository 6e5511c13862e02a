"""`trocar sweep`: starting, resuming or extending a sweep, which all take the same steps."""

import os
import re
import socket
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from trocar.analysis.edges import edge_lines
from trocar.analysis.ranking import winner
from trocar.analysis.summary import summarize
from trocar.analysis.verdict import choices_line, space_change_lines, tally, verdict
from trocar.console.progress import Display
from trocar.console.terminal import command
from trocar.errors import RunError
from trocar.execution.coordinator import Coordinator
from trocar.execution.executor import Executor
from trocar.execution.input_files import InputFiles
from trocar.execution.local import LocalExecutor, needs_ray
from trocar.execution.overrides import load_as_before
from trocar.execution.plan import plan
from trocar.execution.preflight import check_params, inspect_data, require_files
from trocar.execution.repeated_errors import explain
from trocar.execution.resume import Run
from trocar.execution.signals import Signals
from trocar.search.planner import Planner
from trocar.search.samplers import find_sampler
from trocar.storage.home import Home, HomePath
from trocar.store.record import Record
from trocar.store.status import Status
from trocar.store.trial import Trial
from trocar.tracking.logged import Logged
from trocar.tracking.mirror.sync_state import SyncState
from trocar.tracking.mirror.thread import catch_up, forgotten_server, mirroring
from trocar.tracking.server import Server
from trocar_spaces import Overrides
from trocar_spaces.loading import Source
from trocar_spaces.space import SAMPLERS
from trocar_spaces.syntax import parse_overrides
from trocar_trainables.user_code.pickling import offering


def sweep(
    space: str | Path | Callable[..., Any],
    overrides: Overrides = (),
    *,
    home: HomePath = None,
    quiet: bool = False,
    accept_changes: bool = False,
    **keys: Any,
) -> Status:
    """Run a sweep until its budget is spent. If the sweep exists, carry on from its record.

    A larger budget extends a sweep. So does a space with wider ranges or further options.

    Args:
        space: The path of a space file, the name of a shipped space, or a function to sweep.
        overrides: Changes to the space, as words such as `budget.trials=80`, or as a mapping from
            dotted keys to values. Those of the sweep's last run apply too, unless they are given
            again or the file has been edited in their place. With a function, these are the
            `params` to search.
        home: A folder or a bucket's URL. Left out, it is `TROCAR_HOME` or `./trocar-home`.
        quiet: Print nothing. The sweep's `driver.log` still gets every message.
        accept_changes: Carry on although your code or a weights file has changed. The record notes
            which trials were trained after the change.
        **keys: Keys of the space, such as `name` or `budget`. A function needs `metrics`, as in
            `metrics={"loss": "min"}`.

    Returns:
        The sweep's status, as `status` returns it.

    Raises:
        InputError: The space, the data or the resources are wrong, the sweep is already running,
            or it has changed so that its trials could not be compared.
        RunError: The sweep cannot go on, or has ended without a winner.
        Interrupted: Ctrl-C, SIGTERM or a hang-up stopped it. The same call resumes it.
    """
    place, display, signals = Home.at(home), Display(quiet), Signals()
    messages = ExitStack()
    try:
        with signals.handled(), ExitStack() as lock:
            source: Source
            if callable(space):
                place.create()
                name = lock.enter_context(offering(space, place.cached))
                source, overrides = _keys_of(name) | {"params": overrides or {}} | keys, ()
            else:
                source, overrides = space, parse_overrides(overrides) | keys
            run = _prepare(source, overrides, place, display, lock, messages)
            record = run.reconcile(Record.taken_over(run.journal, display.tell), accept_changes)
            if record and run.is_done(record):
                run.note(record)
                display.tell(f"{run.space.name} has spent its budget. A larger one extends it.")
                catch_up(record, run.store, display)
            else:
                record = _execute(run, record, display, signals)
        display.tell(tally(record))
        if (best := winner(record)) is None:
            failures = [trial.failure for trial in record.trials if trial.failure]
            raise RunError("\n\n".join([*verdict(record), *map(explain, failures[-1:])]))
        _conclude(run, record, best, display)
    except BaseException as error:
        display.log("The driver has stopped.", error)
        raise
    finally:
        messages.close()
    return summarize(record, run.store, SyncState.read(run.store))


def _conclude(run: Run, record: Record, best: Trial, display: Display) -> None:
    loaded, place = run.space, run.store.home
    for line in verdict(record):
        display.tell(line)
    if best.choices:
        display.tell(f"  {choices_line(record, best)}")
    for line in edge_lines(record):
        display.tell(line)
    display.tell(f"Compare: {command(place, 'report', loaded.name)}  or  {command(place, 'ui')}")
    exporting = loaded.capabilities.exporting
    if exporting or Logged.of(run.store, best).models():
        display.tell(f"Next: {command(place, 'promote', loaded.name, '--name', loaded.name)}")
        if exporting and record.header.folds:
            ensemble = ", or --ensemble for the mean of its folds" * bool(exporting.ensemble)
            display.tell(f"Add --refit to train the winner on all those videos{ensemble}.")


def _keys_of(function: str) -> dict[str, Any]:
    """The keys that follow from a function's `module:name`, such as `__main__:<lambda>`."""
    return {"name": re.sub(r"^[\W_]+|\W", "", function.split(":")[-1])[:60], "pipeline": function}


def _prepare(
    source: Source,
    overrides: Overrides,
    home: Home,
    display: Display,
    lock: ExitStack,
    messages: ExitStack,
) -> Run:
    """Check the space, become its sweep's driver until `lock` is closed, and read the data."""
    space, applied = load_as_before(source, overrides, home, display.tell)
    store, server = home.sweep(space.name), Server(home)
    # An address that has worked before may be down for now, and that stops no training.
    if not server.is_own and SyncState.read(store).server != server.name:
        server.checked_client()
    earlier = [Record.read(home.existing_sweep(name)) for name in space.search.warm_start]
    require_files(space)
    home.create()
    lock.enter_context(store.driving())
    journal = lock.enter_context(store.take_journal())
    messages.enter_context(store.logging())
    display.store = store
    display.log(f"The driver is process {os.getpid()} on {socket.gethostname()}.")
    if former := forgotten_server(store):
        display.tell(
            f"Warning: MLFLOW_TRACKING_URI is not set, so {former} gets no more of this sweep. "
            "Set it and run `trocar sync` to bring that up to date."
        )
    summary = inspect_data(space, home)
    # Without `inspect`, changed data goes unnoticed.
    unfit = space.capabilities.passed_over(space.pipeline, ["inspect"])
    for note in summary.notes if summary else unfit:
        display.tell(f"Note: {note}")
    fingerprint = summary.fingerprint if summary else None
    files = InputFiles(space, home.cache)
    return Run(store, journal, space, applied, fingerprint, files, earlier)


def _execute(run: Run, record: Record | None, display: Display, signals: Signals) -> Record:
    """Train until the budget is spent. The record is not touched before the cluster is checked."""
    space, store = run.space, run.store
    if record is None:  # An earlier sweep's trials keep the defaults that it began with.
        check_params(space)
    find_sampler(space)
    store.home.disks.require_room()
    splitting = run.split(record)
    # Ray installs a SIGTERM handler of its own, so ours is installed again.
    with _workers(run, display) as (workers, executor), signals.handled():
        known_changes = len(record.header.space_changes) if record else 0
        record = run.begin(record, splitting)
        verb = "Resuming" if record.trials else "Starting"
        display.tell(f"{verb} {space.name}: {plan(space)}; {workers}.")
        if len(record.header.space_changes) > known_changes:
            _tell_space_change(record, display)
        # Ray Tune imports libraries as it runs, and the user's own sampler may.
        may_import = needs_ray(space) or space.search.sampler not in SAMPLERS
        with mirroring(record, store, display, imports_first=may_import):
            planner = Planner(record, run.warm_start)
            coordinator = Coordinator(record, store, planner, run.files, display, signals.check)
            try:
                with signals.handled(defer=True), display.following(record):
                    executor(record).run(coordinator)
            except BaseException:
                coordinator.leave()
                raise
            coordinator.finish()
    return record


@contextmanager
def _workers(run: Run, display: Display) -> Iterator[tuple[str, Callable[[Record], Executor]]]:
    """Check the machine or the cluster. Yields its description, and what makes its executor."""
    if not needs_ray(run.space):
        local = LocalExecutor.sharing(run.space)
        yield local.describe(), lambda record: local
        return
    # Ray takes over a second to import.
    from trocar.execution.ray.allocation import Allocation
    from trocar.execution.ray.connection import connect
    from trocar.execution.ray.executor import TuneExecutor

    with connect():
        share = Allocation(run.space, run.store.home)
        yield (
            share.describe(),
            lambda record: TuneExecutor(share, record.trials, run.store, display),
        )


def _tell_space_change(record: Record, display: Display) -> None:
    display.tell(space_change_lines(record)[-1])
    hours = record.space.budget.hours
    if len(record.searched) >= record.space.trials or (hours and record.seconds >= hours * 3600):
        display.tell("The budget leaves no room for a new trial. Raise it to search the new space.")
