"""What a home stores of one sweep, and the lock that gives it a single driver."""

import os
import socket
import threading
import uuid
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from trocar.storage.disk import stored_size
from trocar.storage.log import COPY, LOG, is_fence, numbered
from trocar_trainables import InputError
from trocar_trainables.runtime.worker import DRIVER
from trocar_trainables.storage.lease import lease
from trocar_trainables.storage.objects import HeldError, Objects, Stat

if TYPE_CHECKING:
    from trocar.storage.home import Home
    from trocar.storage.journal import Journal

_LOCK, _MESSAGES, _TRACEBACK = "driver.lock", "driver.log", "traceback.txt"
_SENDING_SECONDS = 10


class RunningError(InputError):
    """The sweep has a driver already."""


@dataclass(frozen=True)
class SweepStore:
    home: "Home"
    name: str
    notes: Objects
    """For the small files that lie beside the record, such as the mirror's state."""

    def exists(self) -> bool:
        # The name may be a file's, or that of a folder which this user may not enter.
        return bool(self.notes.files(LOG)) or COPY in self.notes.list()

    def open_journal(self, whole_part: bool = False) -> "Journal":
        from trocar.storage.journal import Journal  # Optuna is slow to import.

        return Journal.read(self.notes, self.name, whole_part)

    def take_journal(self) -> AbstractContextManager["Journal"]:
        """For the holder of `driving`. See `Journal.taken_over`."""
        from trocar.storage.journal import Journal

        return Journal.taken_over(self.notes, self.name)

    def journal_version(self) -> int:
        """Another with each change to the record."""
        return self._last_change()[0]

    def changed_at(self) -> float:
        return self._last_change()[1].modified

    def _last_change(self) -> tuple[int, Stat]:
        listed = numbered(self.notes.files(LOG)).values()
        if changes := [(number, stat) for number, stat in listed if not is_fence(stat)]:
            return max(changes)
        # Releases 0.1.0 and 0.2.0 have no log, and noted the file's size as its version.
        size = len(self.notes.read(COPY) or b"")
        return size, Stat(size, 0)

    @contextmanager
    def driving(self) -> Iterator[None]:
        """Be the only process that changes the sweep. Raises `RunningError` if another is."""
        with ExitStack() as held:
            try:
                # Long enough for `is_running` in another process to let go.
                held.enter_context(self.notes.lock(_LOCK, timeout=2))
            except HeldError:
                who = (self.notes.read(DRIVER) or b"another process").decode()
                raise RunningError(
                    f"the sweep {self.name!r} is already running, in {who}. Wait for it, stop it, "
                    "or start another with name=..."
                ) from None
            # A full disk must not keep out `clean` and `delete`.
            with suppress(OSError):
                self.notes.local("trials").mkdir(parents=True, exist_ok=True)
                self.notes.write(
                    DRIVER, f"process {os.getpid()} on {socket.gethostname()}".encode()
                )
            yield

    def is_running(self) -> bool:
        return self.notes.is_locked(_LOCK)

    def last_fence(self) -> int:
        """Greater with each new driver."""
        listed = numbered(self.notes.files(LOG)).values()
        return max((number for number, stat in listed if is_fence(stat)), default=0)

    @contextmanager
    def mirroring(self) -> Iterator[Callable[[], bool]]:
        """Be the only process that sends the sweep to MLflow. Yields whether that is still so.

        A holder that has fallen silent is passed over.
        """
        with ExitStack() as held:
            if self.notes.is_remote:
                held.enter_context(self.notes.lock("mlflow.lock"))
            else:
                self._lock_or_lease(held)
            with suppress(OSError):
                self.notes.write("mlflow.turn", uuid.uuid4().bytes)
            turn = self.notes.read("mlflow.turn")
            yield lambda: self.notes.read("mlflow.turn") == turn

    def _lock_or_lease(self, held: ExitStack) -> None:
        """A disk's lock shows at once that its holder is dead, and the lease that it is frozen."""
        claims = self.notes.below("mlflow_lease.lock")
        while True:
            with suppress(HeldError):
                held.enter_context(self.notes.lock("mlflow.lock", timeout=2))
                # A full disk has no room for a claim.
                with suppress(OSError):
                    held.enter_context(lease(claims, may_delete=True, by_force=True))
                return None
            with suppress(HeldError):
                return held.enter_context(lease(claims, timeout=0, may_delete=True))

    @contextmanager
    def logging(self) -> Iterator[None]:
        """For the holder of `driving`: in this block, `log` adds to the log that is stored."""

        def keep_sending() -> None:
            has_ended = False
            while not has_ended:
                has_ended = ended.wait(_SENDING_SECONDS)
                with suppress(OSError):
                    self.notes.send(_MESSAGES)

        self.notes.fetch(_MESSAGES)
        ended, sender = threading.Event(), threading.Thread(target=keep_sending, daemon=True)
        sender.start()
        try:
            yield
        finally:
            ended.set()
            sender.join(_SENDING_SECONDS)

    def log(self, line: str) -> None:
        """Append to the driver's log. A failure to write is ignored."""
        with suppress(OSError), self.notes.local(_MESSAGES).open("ab") as file:
            file.write(f"{line}\n".encode(errors="backslashreplace"))

    def log_file(self) -> Path | str | None:
        return self.notes.address(_MESSAGES) if _MESSAGES in self.notes.list() else None

    def read_log(self, last: int | None = None) -> bytes | None:
        return self.notes.read(_MESSAGES, last)

    def trial(self, name: int | str) -> Objects:
        """A trial's checkpoints and logs, by its number, or by a name if the record lacks it."""
        return self.notes.below(f"trials/{name:04d}" if isinstance(name, int) else f"trials/{name}")

    def trials(self) -> list[Objects]:
        return [self.trial(name) for name in self.notes.list("trials")]

    def trial_numbers(self) -> set[int]:
        """Of the trials of which anything is stored."""
        names = (name.rstrip("/") for name in self.notes.list("trials"))
        return {int(name) for name in names if name.isascii() and name.isdigit()}

    def set_traceback(self, number: int, text: str | None) -> None:
        """The record holds it too, so a failure to write is ignored."""
        with suppress(OSError):
            self.trial(number).delete(_TRACEBACK)
            if text:
                self.trial(number).write(_TRACEBACK, f"{text}\n".encode(errors="backslashreplace"))

    def traceback_file(self, number: int) -> Path | str:
        """Where the user can read a failed trial's traceback."""
        trial = self.trial(number)
        is_there = trial.is_remote or trial.local(_TRACEBACK).exists()
        return trial.address(_TRACEBACK) if is_there else self.notes.address(LOG)

    def size(self, run_ids: list[str]) -> int:
        """The bytes of the sweep, its report, and these runs' files in the home's own MLflow."""
        runs = (self.home.run_files(run_id) for run_id in run_ids)
        return stored_size(self.notes, self.home.report(self.name), *runs)

    def delete_trials(self) -> None:
        self.notes.delete("trials/")

    def delete(self) -> None:
        """The record goes late, so that a deletion that is cut short can be run again."""
        last = (COPY, f"{LOG}/", _LOCK, f"{_LOCK}/")
        self.notes.delete(*(name for name in self.notes.list() if name not in last))
        self.notes.delete(*last[:2])
        # NFS keeps a folder while its lock is open. Without a record, it is no sweep.
        with suppress(OSError):
            self.notes.delete("")
