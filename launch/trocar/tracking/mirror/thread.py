"""Running the mirror in a thread, so that training never waits for MLflow."""

import importlib
import logging
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING

from filelock import FileLock

from trocar.store.home import Home, SweepFolder
from trocar.store.journal import is_running
from trocar.store.record import Record
from trocar.tracking import internals
from trocar.tracking.mirror.refusals import Refusals
from trocar.tracking.mirror.sync_state import SyncState
from trocar.tracking.server import Server, explain

if TYPE_CHECKING:
    from trocar.tracking.mirror.sender import Sender

_log = logging.getLogger(__name__)

Listener = Callable[[str], None]
"""Takes the mirror's messages. By default all are logged as warnings, even its progress, which
keeps them out of the standard output of commands such as `trocar report`."""

PROGRESS_SECONDS = 5.0


class _Mirror:
    def __init__(
        self, server: Server, record: Record, folder: SweepFolder, listener: Listener
    ) -> None:
        self._server, self._record, self._folder = server, record, folder
        self._tell = listener
        self._sync_state = self._read_sync_state()
        self._refusals = Refusals(listener)
        self._sender: Sender | None = None
        self._closing = threading.Event()
        self._thread = threading.Thread(
            target=self._follow_with_lock, name="mlflow-mirror", daemon=True
        )
        self._written = 0.0
        self._down = False

    def start(self) -> None:
        # Two threads that import one library at once can each get it half initialised, and Ray
        # Tune imports MLflow and other trackers as it starts. So load the libraries first.
        importlib.import_module("trocar.tracking.mirror.sender")
        if not self._server.is_served:
            internals.import_database_store()
        self._thread.start()

    def close(self, time_limit: float | None = None) -> None:
        """Send the rest. If MLflow is down, or `time_limit` seconds pass, a later command will."""
        self._closing.set()
        began, total = time.monotonic(), len(self._record.trials)
        self._thread.join(PROGRESS_SECONDS)
        while self._thread.is_alive() and not (
            time_limit and time.monotonic() - began > time_limit
        ):
            done = total - len(self._sender.waiting) if self._sender else 0
            self._tell(f"Bringing MLflow up to date: {done} of {total} trials.")
            self._thread.join(PROGRESS_SECONDS)
        if self._sync_state.is_behind(self._folder):
            self._tell("MLflow is behind. Nothing is lost: the next command brings it up to date.")
        if self._sender and not time_limit:
            from trocar.tracking.models.versions import Versions

            # Not in the thread, because this changes the environment for a while.
            with suppress(Exception):
                Versions(self._server, self._server.client()).protect()

    def _follow_with_lock(self) -> None:
        """Wait for any other command that mirrors this sweep, or runs would be created twice."""
        with suppress(OSError), FileLock(self._folder.mirror.with_suffix(".lock")):
            self._sync_state = self._read_sync_state()
            self._write_sync_state()
            try:
                self._follow()
            finally:
                self._sync_state.write(self._folder)

    def _follow(self) -> None:
        from trocar.tracking.mirror.sender import RunsDeletedError, Sender

        last_tries, pause = 2, 0.0
        while last_tries:
            closing = self._closing.wait(pause)
            size = self._folder.journal.stat().st_size
            try:
                self._sender = self._sender or Sender(
                    self._server, self._record, self._folder, self._sync_state, self._refusals
                )
                self._sender.send(closing, self._throttle)
            except Exception as error:
                self._sender, pause = None, min(2 * pause + 1, 15)
                last_tries -= closing
                if not (self._down or isinstance(error, RunsDeletedError)):
                    self._tell(f"MLflow is not taking updates: {explain(error)}")
                    self._down = True
                continue
            if self._down:
                self._tell("MLflow is back.")
            if closing:
                self._sync_state.journal_size = 0 if self._refusals.has_failures else size
                return
            self._down, pause = False, 1
            self._write_sync_state()

    def _throttle(self, seconds_worked: float) -> None:
        """Sleep nine times as long as was worked, to leave the interpreter to the driver."""
        self._write_sync_state()
        self._closing.wait(min(1, 9 * seconds_worked))

    def _read_sync_state(self) -> SyncState:
        known = SyncState.read(self._folder)
        name = self._server.name
        return known if known.server == name else SyncState(name, former=known.parents())

    def _write_sync_state(self) -> None:
        if time.monotonic() - self._written > 2:
            self._written = time.monotonic()
            with suppress(OSError):
                self._sync_state.write(self._folder)


@contextmanager
def mirroring(
    server: Server, record: Record, folder: SweepFolder, listener: Listener = _log.warning
) -> Iterator[None]:
    """Mirror a record while its driver works, and leave no run RUNNING afterwards."""
    mirror = _Mirror(server, record, folder, listener)
    mirror.start()
    time_limit = None
    try:
        yield
    except KeyboardInterrupt:
        time_limit = 20
        raise
    finally:
        record.running = False
        mirror.close(time_limit)


def catch_up(
    server: Server, record: Record, folder: SweepFolder, listener: Listener = _log.warning
) -> None:
    """Mirror a record on which no driver is at work."""
    record.running = False
    if is_copy(folder, record):
        return
    mirror = _Mirror(server, record, folder, listener)
    mirror.start()
    mirror.close()


def sync(home: Home, name: str) -> None:
    """Send MLflow what it lacks of a sweep, unless the sweep is running and does so itself."""
    folder, server = home.existing_sweep(name), Server(home)
    if goes_to(server, folder) and not is_running(folder):
        catch_up(server, Record.read(folder), folder)


def is_copy(folder: SweepFolder, record: Record) -> bool:
    """Whether a folder, such as `NAME.bak`, is a copy of a sweep beside it, whose runs it names."""
    original = SweepFolder(folder.root.with_name(record.space.name))
    if original == folder or not original.journal.exists():
        return False
    return Record.read(original).header.id == record.header.id


def goes_to(server: Server, folder: SweepFolder) -> bool:
    """Whether a sweep's results may be sent to this MLflow: not if they have gone to another."""
    return SyncState.read(folder).server in ("", server.name)
