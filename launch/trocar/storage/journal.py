"""The file that stores a record, with a line for each change."""

import json
import os
import shutil
from pathlib import Path

from optuna.storages.journal import JournalFileBackend, JournalFileOpenLock, JournalStorage

from trocar_trainables import InputError


class _NoLock(JournalFileOpenLock):
    """Turns off Optuna's lock file, which would block for 30 s after a driver has been killed.

    The driver's lock already ensures that there is only one writer.
    """

    def acquire(self) -> bool:
        return True

    def release(self) -> None:
        pass


def open_journal(journal: Path) -> JournalStorage:
    path = str(journal)
    try:
        return JournalStorage(JournalFileBackend(path, _NoLock(path)))
    except ValueError:
        raise InputError(
            f"{journal} is damaged. Run the sweep again, and it resumes from what is whole."
        ) from None


def repair(journal: Path, keep_copy: bool) -> bool:
    """Cut the journal off before its first broken line. False if it is whole."""
    if not journal.exists():
        return False
    whole = 0
    with journal.open("rb") as lines:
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
        shutil.copyfile(journal, journal.with_suffix(".damaged"))
    os.truncate(journal, whole)
    return True
