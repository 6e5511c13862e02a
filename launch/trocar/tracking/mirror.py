"""Keeping MLflow in step from a thread, so that training never waits for it."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import TYPE_CHECKING

from filelock import FileLock

from trocar.home import Home, HomePath, SweepFolder
from trocar.record.journal import is_running
from trocar.record.record import Record
from trocar.record.trial import Trial
from trocar.tracking.ledger import Ledger
from trocar.tracking.server import Server, explain

if TYPE_CHECKING:
    from trocar.tracking.runs import Runs

Tell = Callable[[str], None]


class _Mirror:
    def __init__(self, server: Server, record: Record, folder: SweepFolder, tell: Tell) -> None:
        self._server, self._record, self._folder, self._tell = server, record, folder, tell
        self._ledger = Ledger(server.name)
        self._closing = threading.Event()
        self._thread = threading.Thread(
            target=self._follow_alone, name="mlflow-mirror", daemon=True
        )
        self._troubled: set[int] = set()
        self._written = 0.0
        self._down = False

    def start(self) -> None:
        self._thread.start()

    def close(self, patience: float | None = None) -> None:
        """Send the rest. If MLflow is down, or outlasts `patience`, a later command will."""
        self._closing.set()
        self._thread.join(patience)
        if self._ledger.is_behind(self._folder):
            self._tell("MLflow is behind. Nothing is lost: the next command brings it up to date.")

    def _follow_alone(self) -> None:
        """Another command may be catching up, and two mirrors would create runs twice."""
        with suppress(OSError), FileLock(self._folder.mirror.with_suffix(".lock")):
            known = Ledger.read(self._folder)
            if known.server == self._server.name:
                self._ledger = replace(known, journal_size=0)
            self._write_ledger()
            self._follow()

    def _follow(self) -> None:
        from trocar.tracking.runs import Runs

        runs, last_tries, pause = None, 2, 0.0
        while last_tries:
            closing = self._closing.wait(pause)
            size = self._folder.journal.stat().st_size
            try:
                if runs is None:
                    runs = Runs(self._server, self._record, self._folder, self._ledger)
                    runs.update_sweep()
                # A trial that MLflow refuses goes last, so that it holds up no other.
                for trial in sorted(self._record.trials, key=lambda t: t.number in self._troubled):
                    if not runs.is_current(trial):
                        self._update(runs, trial)
                if closing:
                    runs.update_sweep()
                    self._ledger.journal_size = size
                    self._ledger.write(self._folder)
                    return
            except Exception as error:
                runs, pause = None, min(2 * pause + 1, 15)
                last_tries -= closing
                # A checkpoint may be superseded while it is being sent.
                if not (self._down or isinstance(error, FileNotFoundError)):
                    self._tell(f"MLflow is not taking updates: {explain(error)}")
                    self._down = True
            else:
                if self._down:
                    self._tell("MLflow is back, and up to date.")
                self._down, pause = False, 1
                self._write_ledger()

    def _update(self, runs: "Runs", trial: Trial) -> None:
        started = time.thread_time()
        self._troubled.add(trial.number)
        runs.update_trial(trial)
        self._troubled.remove(trial.number)
        self._write_ledger()
        # This thread shares the interpreter with the driver's loop, so it takes little at a time.
        self._closing.wait(min(1, 9 * (time.thread_time() - started)))

    def _write_ledger(self) -> None:
        if time.monotonic() - self._written > 2:
            self._written = time.monotonic()
            with suppress(OSError):
                self._ledger.write(self._folder)


@contextmanager
def mirroring(server: Server, record: Record, folder: SweepFolder, tell: Tell) -> Iterator[None]:
    """Mirror a record while its driver works, and leave no run RUNNING afterwards."""
    mirror = _Mirror(server, record, folder, tell)
    mirror.start()
    patience = None
    try:
        yield
    except KeyboardInterrupt:
        patience = 20
        raise
    finally:
        record.running = False
        mirror.close(patience)


def catch_up(server: Server, record: Record, folder: SweepFolder, tell: Tell) -> None:
    """Mirror a record on which no driver is at work."""
    record.running = False
    mirror = _Mirror(server, record, folder, tell)
    mirror.start()
    mirror.close()


def sync(name: str, *, home: HomePath = None, tell: Tell = lambda message: None) -> None:
    """Bring MLflow up to date with a sweep whose driver could not, if it can be reached now."""
    place = Home.at(home)
    folder, server = place.existing_sweep(name), Server(place)
    ledger = Ledger.read(folder)
    # Results go only where the sweep was sending them.
    if ledger.server in ("", server.name) and ledger.is_behind(folder) and not is_running(folder):
        catch_up(server, Record.read(folder), folder, tell)
