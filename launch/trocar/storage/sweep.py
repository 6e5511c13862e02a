"""What a home stores of one sweep, and the lock that gives it a single driver."""

import os
import socket
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from trocar.storage.disk import size_of
from trocar_trainables import InputError
from trocar_trainables.storage.objects import HeldError, Objects

if TYPE_CHECKING:
    from optuna.storages import BaseStorage

    from trocar.storage.home import Home

_JOURNAL, _LOCK, _DRIVER = "record.jsonl", "driver.lock", "driver.txt"
_LOG, _TRACEBACK = "driver.log", "traceback.txt"


@dataclass(frozen=True)
class SweepStore:
    home: "Home"
    name: str
    notes: Objects
    """For the small files that lie beside the record, such as the mirror's state."""

    def exists(self) -> bool:
        # `Path.is_file` raises for a folder that this user may not enter.
        return os.path.isfile(self._journal)  # noqa: PTH113

    @property
    def _journal(self) -> Path:
        return self.notes.local(_JOURNAL)

    def open_journal(self) -> "BaseStorage":
        from trocar.storage.journal import open_journal  # Optuna is slow to import.

        return open_journal(self._journal)

    def repair_journal(self, keep_copy: bool = True) -> bool:
        """Cut the journal off before its first broken line. False if it is whole."""
        from trocar.storage.journal import repair

        return repair(self._journal, keep_copy)

    def journal_size(self) -> int:
        """It grows with each change to the record."""
        return self._journal.stat().st_size

    def changed_at(self) -> float:
        return self._journal.stat().st_mtime

    @contextmanager
    def driving(self) -> Iterator[None]:
        """Be the only process that changes the sweep. Raises `InputError` if another is."""
        with ExitStack() as held:
            try:
                # Long enough for `is_running` in another process to let go.
                held.enter_context(self.notes.lock(_LOCK, timeout=2))
            except HeldError:
                who = (self.notes.read(_DRIVER) or b"another process").decode()
                raise InputError(
                    f"the sweep {self.name!r} is already running, in {who}. Wait for it, stop it, "
                    "or start another with name=..."
                ) from None
            # A full disk must not keep out `clean` and `delete`.
            with suppress(OSError):
                self.notes.local("trials").mkdir(exist_ok=True)
                self.notes.write(
                    _DRIVER, f"process {os.getpid()} on {socket.gethostname()}".encode()
                )
            yield

    def is_running(self) -> bool:
        return self.notes.is_locked(_LOCK)

    def mirroring(self) -> AbstractContextManager[None]:
        """Be the only process that sends the sweep to MLflow."""
        return self.notes.lock("mlflow.lock")

    def log(self, line: str) -> None:
        """Append to the driver's log. A failure to write is ignored."""
        with suppress(OSError), self.notes.local(_LOG).open("ab") as file:
            file.write(f"{line}\n".encode(errors="backslashreplace"))

    def log_file(self) -> Path | None:
        return file if (file := self.notes.local(_LOG)).exists() else None

    def trial(self, name: int | str) -> Objects:
        """A trial's checkpoints and logs, by its number, or by a name if the record lacks it."""
        return self.notes.below(f"trials/{name:04d}" if isinstance(name, int) else f"trials/{name}")

    def trials(self) -> list[Objects]:
        return [self.trial(name) for name in self.notes.list("trials")]

    def set_traceback(self, number: int, text: str | None) -> None:
        """The record holds it too, so a failure to write is ignored."""
        with suppress(OSError):
            self.trial(number).delete(_TRACEBACK)
            if text:
                self.trial(number).write(_TRACEBACK, f"{text}\n".encode(errors="backslashreplace"))

    def traceback_file(self, number: int) -> Path:
        """Where the user can read a failed trial's traceback."""
        return file if (file := self.trial(number).local(_TRACEBACK)).exists() else self._journal

    def size(self, run_ids: list[str]) -> int:
        """The bytes of the sweep, its report, and these runs' files in the home's own MLflow."""
        runs = (self.home.artifacts / run_id for run_id in run_ids)
        return size_of(self.notes.local(), self.home.report_folder(self.name), *runs)

    def delete_trials(self) -> None:
        self.notes.delete("trials")

    def delete(self) -> None:
        """The journal goes late, so that a deletion that is cut short can be run again."""
        for name in self.notes.list():
            if name not in (_JOURNAL, _LOCK):
                self.notes.delete(name)
        self.notes.delete(_JOURNAL)
        # NFS keeps a folder while its lock is open. Without a journal, it is no sweep.
        with suppress(OSError):
            self.notes.delete()
