"""`trocar delete`: deleting a whole sweep."""

from collections.abc import Callable

from trocar.errors import DiskFullError, RunError
from trocar.storage.home import Home, HomePath
from trocar.storage.sweep import SweepStore
from trocar.store.record import Record
from trocar.tracking.housekeeping import remove_sweep
from trocar.tracking.inventory import run_ids, sweep_size
from trocar.tracking.mirror.thread import is_copy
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
    store = place.existing_sweep(name)
    with store.driving():
        if not approve(sweep_size(store)):
            return False
        record = Record.open(store.open_journal(whole_part=True), running=False)
        if record and not is_copy(store, record):
            (_remove_runs_on_full_disk if place.disks.are_full() else remove_sweep)(store, record)
        place.delete_reports(place.reports_on(store.name))
        store.delete()
    return True


def _remove_runs_on_full_disk(store: SweepStore, record: Record) -> None:
    """Remove the checkpoints first, since MLflow needs room to note a deletion.

    MLflow's copies go with them: those are hard links, so removing one side would free nothing.
    """
    store.delete_trials()
    store.home.delete_artifacts(run_ids(store))
    try:
        remove_sweep(store, record)
    except (InputError, RunError, OSError) as error:
        raise DiskFullError(
            f"The disk was full, so the checkpoints of {store.name} were removed first. Its "
            f"record and runs are still there: {str(error).rstrip('.')}. Once that is mended, run "
            "the same command."
        ) from error
