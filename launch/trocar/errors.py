"""The errors with which a command can end, apart from `InputError` for bad input."""

import os
import signal
from collections.abc import Iterable
from pathlib import Path

from trocar_trainables.runtime.failures import FULL, free_bytes


class RunError(Exception):
    """The work could not be finished. What was done so far is kept."""


class Interrupted(KeyboardInterrupt):
    """A signal stopped the sweep. The same command carries on."""

    def __init__(self, number: int) -> None:
        super().__init__(f"Stopped by {signal.Signals(number).name}.")
        self.number = number


class DiskFullError(RunError):
    """A disk, or the user's quota on it, is full."""


def disk_full(home: Path, suspects: Iterable[Path] = ()) -> DiskFullError:
    """The error for a full disk. It names the fullest of the home, scratch and `suspects`."""
    suspects = list(suspects)
    # What failed may have removed its own files since, so the disk need not be full any more.
    folder = full_folder(home, suspects) or min([*suspects, home], key=free_bytes)
    ours = folder.is_relative_to(home)
    return DiskFullError(
        f"The disk that holds {home if ours else folder} is full. Free some space"
        + " (`trocar clean` and `trocar delete` do)" * ours
        + ", then run the same command. What was done so far is kept."
    )


def require_room(home: Path) -> None:
    """Raise now if a disk is full, before work that would fail slowly or at length."""
    if full_folder(home):
        raise disk_full(home)


def full_folder(home: Path, suspects: Iterable[Path] = ()) -> Path | None:
    """A folder that trocar writes to and whose disk is full, if there is one."""
    scratch = (Path(os.environ.get(name) or "/tmp") for name in ("TMPDIR", "RAY_TMPDIR"))
    folders = [*suspects, home, *sorted(home.glob("*/")), *scratch]
    return next((folder for folder in folders if free_bytes(folder) < FULL), None)
