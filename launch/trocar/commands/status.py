"""`trocar status`: a sweep's trials and its best one."""

from trocar.analysis.summary import summarize
from trocar.storage.home import Home, HomePath
from trocar.store.record import Record
from trocar.store.status import Status
from trocar.tracking.mirror.sync_state import SyncState


def status(name: str, *, home: HomePath = None) -> Status:
    """Read a sweep's status. This is safe while the sweep runs, and never waits for MLflow.

    Args:
        name: The sweep's name.
        home: The home folder. Left out, it is `TROCAR_HOME` or `./trocar-home`.

    Returns:
        The dictionary that `trocar status --json` prints. `Status` describes its keys.

    Raises:
        InputError: The home has no such sweep, or its record cannot be read.
    """
    store = Home.at(home).existing_sweep(name)
    return summarize(Record.read(store), store, SyncState.read(store))
