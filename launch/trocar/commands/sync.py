"""`trocar sync`: sending MLflow what it lacks of a sweep."""

from trocar.store.home import HomePath
from trocar.tracking.mirror import thread


def sync(name: str, *, home: HomePath = None, tell: thread.Tell = lambda message: None) -> None:
    """Send MLflow what it lacks of a sweep, or has lost, if it can be reached now."""
    thread.sync(name, home=home, tell=tell)
