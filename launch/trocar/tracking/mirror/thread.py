"""Running the mirror in a thread, so that training never waits for MLflow."""

import importlib
import logging
import math
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from typing import TYPE_CHECKING, Protocol

from trocar.storage.home import Home
from trocar.storage.journal import FencedError
from trocar.storage.sweep import SweepStore
from trocar.store.record import Record
from trocar.tracking import internals
from trocar.tracking.migrations import MigratedVersions
from trocar.tracking.mirror.sync_state import SyncState
from trocar.tracking.server import Server, explain

if TYPE_CHECKING:
    from trocar.tracking.mirror.sender import Sender

_log = logging.getLogger(__name__)


class Listener(Protocol):
    """Takes the mirror's messages. Without one they are warnings, which stay off stdout."""

    def tell(self, message: str) -> None: ...

    def log(self, message: str) -> None: ...


PROGRESS_SECONDS = 5.0
CHECK_SECONDS = 5.0
"""Less than the silence after which another command takes the mirror over."""


class _DisplacedError(Exception):
    """Another command has mirrored the sweep while this one was frozen or cut off."""


class _Mirror:
    def __init__(self, record: Record, store: SweepStore, listener: Listener | None) -> None:
        self._server, self._record, self._store = Server(store.home), record, store
        self._listener, self._met_full_disk = listener, False
        self._sync_state = self._read_sync_state()
        self._sender: Sender | None = None
        self._closing = threading.Event()
        self._thread = threading.Thread(
            target=self._follow_with_lock, name="mlflow-mirror", daemon=True
        )
        self._written = self._checked = 0.0
        self._fence = store.last_fence()
        self._has_turn: Callable[[], bool] = lambda: True

    def start(self, imports_first: bool) -> None:
        # Two threads that import one library at once can each get it half initialised, and Ray
        # Tune imports MLflow and other trackers as it starts. So load the libraries first.
        if imports_first:
            importlib.import_module("trocar.tracking.mirror.sender")
            if not self._server.is_served:
                internals.import_database_store()
        self._thread.start()

    def close(self, time_limit: float | None = None) -> None:
        """Send the rest. If MLflow is down, or `time_limit` seconds pass, a later command will."""
        self._closing.set()
        began, total = time.monotonic(), len(self._record.trials)
        self._thread.join(PROGRESS_SECONDS)
        # The runs of a driver that has been taken over are its successor's now.
        if isinstance(sys.exception(), FencedError):
            return
        while self._thread.is_alive() and not (
            time_limit and time.monotonic() - began > time_limit
        ):
            done = total - len(self._sender.waiting) if self._sender else 0
            self._tell(
                "Bringing MLflow up to date" + f": {done} of {total} trials" * bool(done) + "."
            )
            self._thread.join(PROGRESS_SECONDS)
        if self._thread.is_alive() or self._sync_state.is_behind(self._store):
            self._tell("MLflow is behind. Nothing is lost: the next command brings it up to date.")
        if self._sender and not time_limit:
            # Opening them migrates them. Not in the thread, as that changes the environment.
            with suppress(Exception):
                MigratedVersions(self._server, self._server.client())

    def require_room(self) -> None:
        """Raise one error for all that a full disk has kept from MLflow."""
        if self._met_full_disk and SyncState.read(self._store).is_behind(self._store):
            raise self._store.home.disks.error()

    def _tell(self, message: str) -> bool:
        """Returns whether the user sees it. What a full disk has caused is only logged."""
        disks = self._store.home.disks
        if not self._listener:
            _log.warning(message)
        # The mirror closes while the error that ends the sweep is being raised.
        elif disks.are_full(sys.exception()) or disks.are_full(message):
            self._met_full_disk = True
            self._listener.log(message)
            return False
        else:
            self._listener.tell(message)
        return True

    def _follow_with_lock(self) -> None:
        """Wait for any other command that mirrors this sweep, or runs would be created twice."""
        with suppress(OSError, FencedError):
            while True:
                with suppress(_DisplacedError), self._store.mirroring() as self._has_turn:
                    self._sync_state, self._sender = self._read_sync_state(), None
                    self._write_sync_state()
                    self._follow()
                    self._check()
                    self._sync_state.write(self._store)
                    return

    def _check(self) -> None:
        """Raise unless this command may still write to MLflow and to the sync state."""
        self._record.flush(math.inf)
        # Unlike the monotonic clock, this one goes on while the machine is suspended.
        if abs((now := time.time()) - self._checked) >= CHECK_SECONDS:
            # A record that is only read, as by `sync`, does not learn of a new driver.
            if self._store.last_fence() > self._fence:
                raise FencedError
            if not self._has_turn():
                raise _DisplacedError
            self._checked = now

    def _follow(self) -> None:
        from trocar.tracking.mirror.courier import Courier
        from trocar.tracking.mirror.sender import Refusals, RunsDeletedError, Sender

        refusals, last_tries, pause = Refusals(self._tell), 2, 0.0
        is_down = has_warned = False
        with closing(Courier(self._check)) as courier:
            while last_tries:
                is_last = self._closing.wait(pause)
                try:
                    self._record.flush()
                    self._check()
                    version = self._store.journal_version() if is_last else 0
                    with self._server.changing():
                        self._sender = self._sender or Sender(
                            self._server,
                            self._record,
                            self._store,
                            self._sync_state,
                            refusals,
                            courier,
                        )
                        self._sender.send(is_last, self._throttle)
                except (FencedError, _DisplacedError):
                    raise
                except Exception as error:
                    courier.close()
                    self._sender, pause = None, min(2 * pause + 1, 15)
                    last_tries -= is_last
                    if not (is_down or isinstance(error, RunsDeletedError)):
                        has_warned = self._tell(f"MLflow is not taking updates: {explain(error)}")
                        is_down = True
                    continue
                if has_warned:
                    self._tell("MLflow is back.")
                if is_last:
                    self._sync_state.journal_size = 0 if refusals.failures else version
                    return
                is_down, has_warned, pause = False, False, 30 if self._server.is_in_bucket else 1
                self._write_sync_state()

    @contextmanager
    def _throttle(self) -> Iterator[None]:
        """Sleep until the block has worked a tenth of the time. The rest is the driver's."""
        began, cpu_before = time.monotonic(), time.thread_time()
        yield
        seconds_worked = time.thread_time() - cpu_before
        self._write_sync_state()
        self._closing.wait(min(1, began + 10 * seconds_worked - time.monotonic()))

    def _read_sync_state(self) -> SyncState:
        known = SyncState.read(self._store)
        name = self._server.name
        return known if known.server == name else SyncState(name, former=known.parents())

    def _write_sync_state(self) -> None:
        if time.monotonic() - self._written > 2:
            self._written = time.monotonic()
            with suppress(OSError):
                self._check()
                self._sync_state.write(self._store)


@contextmanager
def mirroring(
    record: Record, store: SweepStore, listener: Listener | None = None, imports_first: bool = True
) -> Iterator[None]:
    """Mirror a record while its driver works, and leave no run RUNNING afterwards.

    A block that imports no library can do without `imports_first`, and begin seconds sooner.
    """
    mirror = _Mirror(record, store, listener)
    mirror.start(imports_first)
    time_limit = None
    try:
        yield
    except KeyboardInterrupt:
        time_limit = 20
        raise
    finally:
        record.running = False
        mirror.close(time_limit)
    mirror.require_room()


def catch_up(record: Record, store: SweepStore, listener: Listener | None = None) -> None:
    """Mirror a record on which no driver is at work."""
    record.running = False
    if not is_copy(store, record):
        with mirroring(record, store, listener):
            pass


def sync(home: Home, name: str) -> None:
    """Send MLflow what it lacks of a sweep, unless the sweep is running and does so itself."""
    store = home.existing_sweep(name)
    if goes_to(store) and not store.is_running():
        catch_up(Record.read(store), store)


def is_copy(store: SweepStore, record: Record) -> bool:
    """Whether a folder, such as `NAME.bak`, is a copy of a sweep beside it, whose runs it names."""
    original = store.home.sweep(record.space.name)
    if original == store or not original.exists():
        return False
    return Record.read(original).header.id == record.header.id


def goes_to(store: SweepStore) -> bool:
    """Whether a sweep's results may go to the MLflow in use: not if they have gone to another.

    They may go back to a server.
    """
    state, server = SyncState.read(store), Server(store.home)
    return state.server in ("", server.name) or (server.is_served and server.name in state.former)


def forgotten_server(store: SweepStore) -> str | None:
    """A server that has the sweep's runs, if `MLFLOW_TRACKING_URI` is not set."""
    servers = (uri for uri in SyncState.read(store).parents() if uri.startswith("http"))
    return None if Server(store.home).is_chosen else next(servers, None)
