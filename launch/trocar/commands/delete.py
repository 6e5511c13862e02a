"""Deleting a whole sweep."""

import shutil
from collections.abc import Callable
from contextlib import suppress

from trocar.commands.clean import held
from trocar.commands.list import sweep_size
from trocar.errors import full_folder
from trocar.store.home import Home, HomePath
from trocar.store.journal import open_storage, repair
from trocar.store.record import Record
from trocar.tracking.housekeeping import remove_sweep


def delete(
    name: str, *, home: HomePath = None, approve: Callable[[int], bool] = lambda size: True
) -> bool:
    """Delete a sweep, its report and its runs in MLflow. Models registered from it stay.

    `approve` is shown the sweep's size in bytes. Returns whether it approved.
    """
    place = Home.at(home)
    folder = place.existing_sweep(name)
    with held(folder):
        if not approve(sweep_size(place, folder)):
            return False
        if full_folder(place.root):
            # MLflow needs room to note a deletion.
            shutil.rmtree(folder.trials)
        repair(folder)
        if record := Record.open(open_storage(folder), running=False):
            remove_sweep(place, record)
        # The record goes last, so that a deletion that is cut short can be run again.
        for path in (place.root / "reports" / folder.root.name, *folder.root.iterdir()):
            if path.is_dir() and not path.is_symlink():
                shutil.rmtree(path)
            elif path not in (folder.journal, folder.lock):
                path.unlink(missing_ok=True)
        folder.journal.unlink()
    with suppress(OSError):
        folder.lock.unlink(missing_ok=True)
        folder.root.rmdir()
    return True
