"""The journal file that stores a record, and the lock that gives it a single writer."""

import fcntl
import json
import os
import shutil
import socket
from collections.abc import Iterator
from contextlib import contextmanager

from filelock import FileLock, Timeout
from optuna.storages.journal import JournalFileBackend, JournalFileOpenLock, JournalStorage

from trocar.store.home import SweepFolder
from trocar_trainables import InputError


class _NoLock(JournalFileOpenLock):
    """Turns off Optuna's lock file, which would block for 30 s after a driver has been killed.

    `sole_driver` already ensures that there is only one writer.
    """

    def acquire(self) -> bool:
        return True

    def release(self) -> None:
        pass


def open_storage(folder: SweepFolder) -> JournalStorage:
    path = str(folder.journal)
    try:
        return JournalStorage(JournalFileBackend(path, _NoLock(path)))
    except ValueError:
        raise InputError(
            f"{folder.journal} is damaged. Run the sweep again, and it resumes from what is whole."
        ) from None


def repair(folder: SweepFolder, keep_copy: bool = True) -> bool:
    """Cut the journal off before its first broken line. False if it is whole."""
    if not folder.journal.exists():
        return False
    whole = 0
    with folder.journal.open("rb") as lines:
        for line in lines:
            try:
                json.loads(line)
            except ValueError:
                break
            if not line.endswith(b"\n"):
                break
            whole += len(line)
        else:
            return False
    if keep_copy:
        shutil.copyfile(folder.journal, folder.journal.with_suffix(".damaged"))
    os.truncate(folder.journal, whole)
    return True


@contextmanager
def sole_driver(folder: SweepFolder) -> Iterator[None]:
    """Hold the sweep's lock. It is the operating system's, so it ends with the process."""
    folder.trials.mkdir(parents=True, exist_ok=True)
    owner = folder.lock.with_suffix(".txt")
    lock = FileLock(folder.lock)
    try:
        # Long enough for `is_running` in another process to let go.
        lock.acquire(timeout=2)
    except Timeout:
        who = owner.read_text(encoding="utf-8") if owner.exists() else "another process"
        raise InputError(
            f"the sweep {folder.root.name!r} is already running, in {who}. Wait for it, stop it, "
            "or start another with name=..."
        ) from None
    try:
        owner.write_text(f"process {os.getpid()} on {socket.gethostname()}", encoding="utf-8")
        yield
    finally:
        lock.release()


def is_running(folder: SweepFolder) -> bool:
    """Whether some process holds the sweep's lock. Asking takes only the right to read."""
    try:
        with folder.lock.open("rb") as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except OSError as error:
        return isinstance(error, BlockingIOError)
    return False
