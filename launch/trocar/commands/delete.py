"""`trocar delete`: deleting a whole sweep."""

import shutil
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from trocar.errors import DiskFullError, RunError, full_folder
from trocar.store.home import Home, HomePath, SweepFolder
from trocar.store.journal import open_storage, repair
from trocar.store.record import Record
from trocar.store.removal_lock import removal_lock
from trocar.tracking.housekeeping import run_folders, sweep_size
from trocar.tracking.mirror.thread import is_copy
from trocar.tracking.removal import remove_sweep
from trocar_trainables import InputError


def delete(
    name: str, *, home: HomePath = None, approve: Callable[[int], bool] = lambda size: True
) -> bool:
    """Delete a sweep, its reports, and its runs in MLflow with their files. Its models stay.

    Args:
        name: The sweep's name.
        home: The home. Left out, it is `TROCAR_HOME` or else `./trocar-home`.
        approve: Called with the sweep's size in bytes. Nothing is deleted unless it returns True.

    Returns:
        Whether the sweep was deleted.

    Raises:
        InputError: There is no such sweep, it is running, or MLflow cannot be reached.
        RunError: An MLflow may still hold some of it. The same call finishes the deletion later.
    """
    place = Home.at(home)
    folder = place.existing_sweep(name)
    with removal_lock(folder):
        if not approve(sweep_size(place, folder)):
            return False
        repair(folder, keep_copy=False)
        record = Record.open(open_storage(folder), running=False)
        if record and not is_copy(folder, record):
            remove_runs = _remove_runs_on_full_disk if full_folder(place.root) else remove_sweep
            remove_runs(place, folder, record)
        reports = (place.root / "reports").glob("*")
        shown_in = [path for path in reports if folder.root.name in path.name.split("+")]
        # The record goes last, so that a deletion that is cut short can be run again.
        for path in (*shown_in, *folder.root.iterdir()):
            if path not in (folder.journal, folder.lock):
                _remove(path)
        folder.journal.unlink()
    with suppress(OSError):
        folder.lock.unlink(missing_ok=True)
        folder.root.rmdir()
    return True


def _remove_runs_on_full_disk(home: Home, folder: SweepFolder, record: Record) -> None:
    """Remove the checkpoints first, since MLflow needs room to note a deletion.

    MLflow's copies go with them: those are hard links, so removing one side would free nothing.
    """
    for path in (folder.trials, *run_folders(home, folder)):
        _remove(path)
    try:
        remove_sweep(home, folder, record)
    except (InputError, RunError, OSError) as error:
        raise DiskFullError(
            f"The disk was full, so the checkpoints of {folder.root.name} were removed first. Its "
            f"record and runs are still there: {str(error).rstrip('.')}. Once that is mended, run "
            "the same command."
        ) from error


def _remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)
