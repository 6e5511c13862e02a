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
from trocar.tracking.housekeeping import remove_sweep, run_folders, sweep_size
from trocar_trainables import InputError


def delete(
    name: str, *, home: HomePath = None, approve: Callable[[int], bool] = lambda size: True
) -> bool:
    """Delete a sweep, its report and its runs in MLflow. Models registered from it stay.

    Args:
        name: The sweep's name.
        home: The home. Left out, it is `TROCAR_HOME` or else `./trocar-home`.
        approve: Called with the sweep's size in bytes. Nothing is deleted unless it returns True.

    Returns:
        Whether the sweep was deleted.

    Raises:
        InputError: There is no such sweep, it is running, or MLflow cannot be reached.
        RunError: MLflow's runs could not be deleted. The same call finishes the deletion later.
    """
    place = Home.at(home)
    folder = place.existing_sweep(name)
    with removal_lock(folder):
        if not approve(sweep_size(place, folder)):
            return False
        if full_folder(place.root):
            _remove_runs_on_full_disk(place, folder)
        else:
            _remove_runs(place, folder)
        # The record goes last, so that a deletion that is cut short can be run again.
        for path in (place.root / "reports" / folder.root.name, *folder.root.iterdir()):
            if path not in (folder.journal, folder.lock):
                _remove(path)
        folder.journal.unlink()
    with suppress(OSError):
        folder.lock.unlink(missing_ok=True)
        folder.root.rmdir()
    return True


def _remove_runs(home: Home, folder: SweepFolder) -> None:
    repair(folder)
    if record := Record.open(open_storage(folder), running=False):
        remove_sweep(home, record)


def _remove_runs_on_full_disk(home: Home, folder: SweepFolder) -> None:
    """Remove the checkpoints first, since MLflow needs room to note a deletion.

    MLflow's copies go with them: those are hard links, so removing one side would free nothing.
    """
    for path in (folder.trials, *run_folders(home, folder)):
        _remove(path)
    try:
        _remove_runs(home, folder)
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
