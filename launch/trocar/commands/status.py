"""`trocar status`, `trials`, `logs` and `sync`: how far a sweep is, and bringing MLflow as far."""

from typing import Any

from trocar.analysis.logs import log_text
from trocar.analysis.summary import summarize
from trocar.analysis.tables import trial_rows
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


def trials(name: str, *, home: HomePath = None) -> list[dict[str, Any]]:
    """A row for each of a sweep's trials, as `pandas.DataFrame` takes them.

    Args:
        name: The sweep's name.
        home: The home. Left out, it is `TROCAR_HOME` or `./trocar-home`.

    Returns:
        Each trial's `state`, `epochs` and `value`, its `params.*` and searched `choices.*`, and the
        `metrics.*` of its best epoch.

    Raises:
        InputError: The home has no such sweep, or its record cannot be read.
    """
    return trial_rows([Record.read(find_sweep(Home.at(home), name))])


def logs(name: str, *, trial: int | None = None, home: HomePath = None) -> str:
    """All that a sweep's drivers have logged, or that one trial has printed.

    In a bucket, a running sweep's log may be 10 s behind, and a trial's a minute.

    Args:
        name: The sweep's name.
        trial: A trial's number. If it has failed, its traceback follows its output.
        home: The home. Left out, it is `TROCAR_HOME` or `./trocar-home`.

    Raises:
        InputError: The home has no such sweep or trial.
    """
    store = Home.at(home).existing_sweep(name)
    return log_text(store, None if trial is None else Record.read(store).trial(trial))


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
