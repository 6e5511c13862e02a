"""`trocar sweep`: starting, resuming or extending a sweep, which all take the same steps."""

import os
import socket
import sys
from pathlib import Path

from trocar.analysis.edges import edge_lines
from trocar.analysis.ranking import winner
from trocar.analysis.summary import summarize
from trocar.analysis.verdict import choices_line, space_change_lines, tally, verdict
from trocar.console.progress import Display
from trocar.console.terminal import command
from trocar.errors import DiskFullError, Interrupted, RunError, disk_full, full_folder, require_room
from trocar.execution.allocation import Allocation
from trocar.execution.coordinator import Coordinator
from trocar.execution.input_files import InputFiles
from trocar.execution.plan import plan
from trocar.execution.preflight import check_params, inspect_data, require_files
from trocar.execution.ray.connection import connect
from trocar.execution.ray.tuner import run_legs
from trocar.execution.repeated_errors import explain
from trocar.execution.resume import (
    begin_run,
    find_record,
    is_done,
    note_accepted,
    require_same_validation,
    settled_splitting,
)
from trocar.execution.signals import Signals
from trocar.execution.splitting import plan_splitting
from trocar.search.planner import Planner
from trocar.store.home import Home, HomePath, SweepFolder
from trocar.store.journal import repair, sole_driver
from trocar.store.record import Record
from trocar.store.status import Status
from trocar.tracking.mirror.sync_state import SyncState
from trocar.tracking.mirror.thread import catch_up, mirroring
from trocar.tracking.models.parents import fetch_parents
from trocar.tracking.server import Server
from trocar_spaces import Space, load_space
from trocar_spaces.overrides import Overrides
from trocar_trainables.runtime.failures import says_disk_full


def sweep(
    space: str | Path,
    overrides: Overrides = (),
    *,
    home: HomePath = None,
    quiet: bool = False,
    accept_changes: bool = False,
) -> Status:
    """Run a sweep until its budget is spent. If the sweep exists, carry on from its record.

    A larger budget extends a sweep. So does a space with wider ranges or further options.

    Args:
        space: The path of a space file, or the name of a shipped space.
        overrides: Changes to the space, as words such as `budget.trials=80`, or as a mapping from
            dotted keys to values.
        home: The home folder. Left out, it is `TROCAR_HOME` or `./trocar-home`.
        quiet: Print nothing. The sweep's `driver.log` still gets every message.
        accept_changes: Carry on although your code or a weights file has changed. The record notes
            which trials were trained after the change.

    Returns:
        The sweep's status, as `status` returns it.

    Raises:
        InputError: The space, the data or the resources are wrong, the sweep is already running,
            or it has changed so that its trials could not be compared.
        RunError: The sweep cannot go on, or has ended without a winner.
        Interrupted: Ctrl-C, SIGTERM or a hang-up stopped it. The same call resumes it.
    """
    place, display, signals = Home.at(home), Display(quiet), Signals()
    try:
        with signals.handled():
            loaded = load_space(space, overrides)
            record = _run(loaded, place, display, signals, accept_changes)
        display.tell(tally(record))
        if (best := winner(record)) is None:
            failures = [trial.failure for trial in record.trials if trial.failure]
            raise RunError("\n\n".join([*verdict(record), *map(explain, failures[-1:])]))
    except BaseException as error:
        display.log("The driver has stopped.", error)
        raise
    for line in verdict(record):
        display.tell(line)
    if best.choices:
        display.tell(f"  {choices_line(record, best)}")
    for line in edge_lines(record):
        display.tell(line)
    display.tell(f"Compare: {command(place, 'report', loaded.name)}  or  {command(place, 'ui')}")
    if exporting := loaded.capabilities.exporting:
        display.tell(f"Next: {command(place, 'promote', loaded.name, '--name', loaded.name)}")
        if record.header.folds:
            ensemble = ", or --ensemble for the mean of its folds" * bool(exporting.ensemble)
            display.tell(f"Add --refit to train the winner on all those videos{ensemble}.")
    folder = place.sweep(loaded.name)
    return summarize(record, folder, SyncState.read(folder))


def _run(
    space: Space, home: Home, display: Display, signals: Signals, accept_changes: bool
) -> Record:
    folder, server = home.sweep(space.name), Server(home)
    # An address that has worked before may be down for now, and that stops no training.
    if not server.is_own and SyncState.read(folder).server != server.name:
        server.checked_client()
    earlier = [Record.read(home.existing_sweep(name)) for name in space.search.warm_start]
    require_files(space)
    home.create()
    messages = _MirrorMessages(home, folder, display)
    with sole_driver(folder):
        display.log_file = folder.log
        display.log(f"The driver is process {os.getpid()} on {socket.gethostname()}.")
        summary = inspect_data(space, home)
        for note in summary.notes if summary else ():
            display.tell(f"Note: {note}")
        if repair(folder):
            display.tell("The record was cut off; resuming from the part that is whole.")
        fingerprint = summary.fingerprint if summary else None
        files = InputFiles(space, home.cache)
        record = find_record(folder, space, fingerprint, files, accept_changes)
        if record and is_done(record, space):
            note_accepted(record, files)
            display.tell(f"{space.name} has spent its budget. A larger one extends it.")
            catch_up(server, record, folder, messages.tell)
            messages.end()
            return record
        if record is None:  # An earlier sweep's trials keep the defaults that it began with.
            check_params(space)
        require_room(home.root)
        pinned = record.header.environments[-1].models if record else {}
        pins, parents = fetch_parents(space, home, pinned)
        files.add_models(pins, parents)
        before = settled_splitting(record, pins)
        splitting = plan_splitting(space, home, parents.values(), before)
        require_same_validation(record, splitting)
        # Ray installs a SIGTERM handler of its own, so ours is installed again.
        with connect(), signals.handled():
            allocation = Allocation(space, home)
            known_changes = len(record.header.space_changes) if record else 0
            record = begin_run(record, folder, space, fingerprint, files)
            record.update(splitting=splitting)
            verb = "Resuming" if record.trials else "Starting"
            display.tell(f"{verb} {space.name}: {plan(space)}; {allocation.describe()}.")
            if len(record.header.space_changes) > known_changes:
                _tell_space_change(record, display)
            with mirroring(server, record, folder, messages.tell):
                planner = Planner(record, earlier)
                coordinator = Coordinator(record, home, planner, allocation, files, display)
                _search(record, home, coordinator, display, signals)
        messages.end()
    return record


def _tell_space_change(record: Record, display: Display) -> None:
    display.tell(space_change_lines(record)[-1])
    hours = record.space.budget.hours
    if len(record.searched) >= record.space.trials or (hours and record.seconds >= hours * 3600):
        display.tell("The budget leaves no room for a new trial. Raise it to search the new space.")


class _MirrorMessages:
    """Shows the MLflow mirror's messages. Those about a full disk become one error at the end."""

    def __init__(self, home: Home, folder: SweepFolder, display: Display) -> None:
        self._home, self._folder, self._display = home, folder, display
        self._met_full_disk = False

    def tell(self, message: str) -> None:
        # The mirror closes while the error that ends the sweep is being raised.
        ending = sys.exception()
        is_full = isinstance(ending, DiskFullError) or says_disk_full(ending)
        if is_full or says_disk_full(message) or full_folder(self._home.root):
            self._met_full_disk = True
            self._display.log(message)
        else:
            self._display.tell(message)

    def end(self) -> None:
        if self._met_full_disk and SyncState.read(self._folder).is_behind(self._folder):
            raise disk_full(self._home.root)


def _search(
    record: Record,
    home: Home,
    coordinator: Coordinator,
    display: Display,
    signals: Signals,
) -> None:
    scratch = home.sweep(record.space.name).root / "ray-tune"
    try:
        with signals.handled(defer=True), display.following(record):
            run_legs(coordinator, scratch, signals.check)
    except Interrupted:
        record.update(seconds=coordinator.seconds)
        raise
    coordinator.finish()
