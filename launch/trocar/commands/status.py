"""`trocar status` and `sync`: how far a sweep is, and bringing MLflow as far."""

from trocar.analysis.summary import summarize
from trocar.storage.home import Home, HomePath
from trocar.store.record import Record
from trocar.store.status import Status
from trocar.tracking.elsewhere import find_sweep
from trocar.tracking.mirror import thread
from trocar.tracking.mirror.sync_state import SyncState


def status(name: str, *, home: HomePath = None) -> Status:
    """Read a sweep's status. This is safe while the sweep runs.

    Only for a sweep that the home lacks is MLflow asked, if `MLFLOW_TRACKING_URI` names a server.

    Args:
        name: The sweep's name.
        home: The home folder. Left out, it is `TROCAR_HOME` or `./trocar-home`.

    Returns:
        The dictionary that `trocar status --json` prints. `Status` describes its keys.

    Raises:
        InputError: The home has no such sweep, or its record cannot be read.
    """
    store = find_sweep(Home.at(home), name)
    return summarize(Record.read(store), store, SyncState.read(store))


def sync(name: str, *, home: HomePath = None) -> None:
    """Send MLflow what it lacks of a sweep, and rebuild what it has lost.

    Nothing is sent for a sweep that is running, or that was mirrored to another MLflow. If MLflow
    cannot be reached, that is a warning, and the sweep's status has `mlflow_is_behind`.

    Args:
        name: The sweep's name.
        home: The home. Left out, it is `TROCAR_HOME` or else `./trocar-home`.

    Raises:
        InputError: The home has no such sweep, or its record cannot be read.
    """
    thread.sync(Home.at(home), name)
