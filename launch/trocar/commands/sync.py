"""`trocar sync`: sending MLflow what it lacks of a sweep."""

from trocar.storage.home import Home, HomePath
from trocar.tracking.mirror import thread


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
