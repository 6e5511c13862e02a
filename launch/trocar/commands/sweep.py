"""`trocar sweep`: starting, resuming or extending a sweep, which all take the same steps."""

import os
import re
import socket
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import Any

from trocar.analysis.edges import edge_lines
from trocar.analysis.ranking import winner
from trocar.analysis.summary import summarize
from trocar.analysis.verdict import choices_line, headline, space_change_lines, tally, verdict
from trocar.console.progress import Display
from trocar.errors import RunError
from trocar.execution.asking import ask, changes_between
from trocar.execution.coordinator import Coordinator
from trocar.execution.executor import Executor
from trocar.execution.inbox import Inbox
from trocar.execution.input_files import InputFiles
from trocar.execution.local import LocalExecutor, needs_ray
from trocar.execution.longer import longer_space
from trocar.execution.overrides import Loaded, load_as_before
from trocar.execution.plan import plan
from trocar.execution.preflight import check_params, inspect_data, require_files
from trocar.execution.repeated_errors import explain
from trocar.execution.resume import Run
from trocar.execution.signals import Signals
from trocar.execution.steering import Steering
from trocar.search.planner import Planner
from trocar.search.samplers import find_sampler
from trocar.storage.home import Home, HomePath
from trocar.storage.sweep import RunningError, SweepStore
from trocar.store.record import Record
from trocar.store.requests import Request
from trocar.store.status import Status
from trocar.store.trial import Trial
from trocar.tracking.logged import Logged
from trocar.tracking.mirror.sync_state import SyncState
from trocar.tracking.mirror.thread import catch_up, forgotten_server, mirroring
from trocar.tracking.server import Server
from trocar_spaces import Overrides, Space
from trocar_spaces.loading import Source
from trocar_spaces.space import SAMPLERS
from trocar_spaces.syntax import parse_overrides
from trocar_trainables import InputError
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

    A larger budget extends a sweep. So does a space with wider ranges or further options. If the
    sweep is running, such a change is handed to its driver, and this returns at once.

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
        InputError: The space, the data or the resources are wrong, the sweep is already running
            with this space, or it has changed so that its trials could not be compared.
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
            loaded = load_as_before(source, overrides, place, display.tell)
            store = place.sweep(loaded.space.name)
            try:
                run = _prepare(loaded, store, display, lock, messages, accept_changes)
            except RunningError as refusal:
                display.tell(_hand_over(loaded.space, store, refusal))
                return summarize(Record.read(store), store, SyncState.read(store))
            record = run.reconcile(Record.taken_over(run.journal, display.tell))
            if record and run.is_done(record):
                run.note(record)
                display.tell(f"{run.space.name} has spent its budget. A larger one extends it.")
                catch_up(record, run.store, display)
            else:
                record = _execute(run, loaded.document, record, display, signals)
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


def longer(
    name: str,
    epochs: int,
    *,
    leaders: int = 3,
    new_name: str | None = None,
    home: HomePath = None,
    quiet: bool = False,
) -> Status:
    """Train a sweep's leaders and its baseline anew for more epochs, as another sweep.

    Schedules depend on a trial's length, so none can simply go on. The same call resumes it.

    Args:
        name: The sweep's name.
        epochs: The new full length.
        leaders: How many of the best configurations to train.
        new_name: Left out, it is `NAME-EPOCHS`.
        home: The home. Left out, it is `TROCAR_HOME` or `./trocar-home`.
        quiet: Print nothing.

    Returns:
        The new sweep's status.

    Raises:
        InputError: The sweep does not exist, is a grid, has no score, or is as long already.
        RunError: As for `sweep`.
    """
    place = Home.at(home)
    keys = longer_space(place.existing_sweep(name), epochs, leaders, new_name)
    return sweep(keys, home=home, quiet=quiet)  # type: ignore[arg-type]


def _conclude(run: Run, record: Record, best: Trial, display: Display) -> None:
    loaded, place = run.space, run.store.home
    lines = [*verdict(record), *edge_lines(record)]
    if best.choices:
        lines.insert(len(headline(record)), f"Trial {best.number} has {choices_line(record, best)}")
    for line in lines:
        display.tell(line)
    display.tell(f"Compare: {place.command('report', loaded.name)}  or  {place.command('ui')}")
    exporting = loaded.capabilities.exporting
    if exporting or Logged.of(run.store, best).models():
        display.tell(f"Next: {place.command('promote', loaded.name, '--name', loaded.name)}")
        if exporting and record.header.folds:
            ensemble = ", or --ensemble for the mean of its folds" * bool(exporting.ensemble)
            display.tell(f"Add --refit to train the winner on all those videos{ensemble}.")


def _keys_of(function: str) -> dict[str, Any]:
    """The keys that follow from a function's `module:name`, such as `__main__:<lambda>`."""
    return {"name": re.sub(r"^[\W_]+|\W", "", function.split(":")[-1])[:60], "pipeline": function}


def _hand_over(space: Space, store: SweepStore, refusal: RunningError) -> str:
    """Ask a sweep's driver to take on this space. Raises `refusal` if it has it already."""
    record = Record.open(store.open_journal())
    if not (changes := record and changes_between(record.space, space)):
        raise refusal
    try:
        return f"{space.name} is running. {ask(store, Request('extend', changes))}"
    except InputError as error:
        raise InputError(f"the sweep {space.name!r} is already running, and {error}") from None


def _prepare(
    loaded: Loaded,
    store: SweepStore,
    display: Display,
    lock: ExitStack,
    messages: ExitStack,
    accept_changes: bool,
) -> Run:
    """Check the space, become its sweep's driver until `lock` is closed, and read the data."""
    space, home, server = loaded.space, store.home, Server(store.home)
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
    return Run(store, journal, space, loaded.overrides, fingerprint, files, earlier, accept_changes)


def _execute(
    run: Run, document: dict[str, Any], record: Record | None, display: Display, signals: Signals
) -> Record:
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
        with (
            mirroring(record, store, display, imports_first=may_import),
            closing(Inbox(record, store)) as inbox,
        ):
            steering = Steering(run, document, record, inbox, display)

            def check() -> None:
                signals.check()
                inbox.check()

            def steer(coordinator: Coordinator) -> None:
                inbox.pulse = coordinator.pulse()
                display.refresh(inbox.pulse)
                steering.answer(coordinator)

            planner = Planner(record, run.warm_start)
            coordinator = Coordinator(record, store, planner, run.files, display, check, steer)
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
    if not record.trials_left or (hours and record.seconds >= hours * 3600):
        display.tell("The budget leaves no room for a new trial. Raise it to search the new space.")
