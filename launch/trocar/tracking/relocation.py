"""Pointing a moved or copied home's MLflow database at the home's own artifacts.

MLflow stores absolute artifact locations, and has no call that changes one.
"""

from contextlib import suppress
from pathlib import Path

from trocar.tracking.artifacts import local_path
from trocar.tracking.database import connect
from trocar.tracking.experiments import MODELS_EXPERIMENT
from trocar.tracking.internals import EXPERIMENT_LOCATIONS, LOCATION_COLUMNS
from trocar.tracking.server import Server


def relocate(server: Server) -> None:
    """If the home has moved, rewrite its artifacts' locations, all in one transaction."""
    artifacts = server.home.artifacts
    with connect(server.home.database) as connection, connection:
        rows = connection.execute(EXPERIMENT_LOCATIONS, [artifacts.as_uri()]).fetchall()
        names = {MODELS_EXPERIMENT, *server.home.sweep_names()} if rows else set()
        # A user may have added experiments that keep their artifacts elsewhere on purpose.
        ours = (local_path(uri) for name, uri, has_trials in rows if has_trials or name in names)
        former = [
            path
            for path in ours
            if path and path.name == artifacts.name and not _is_same(path.parent, artifacts.parent)
        ]
        if not former:
            return

        def moved(uri: str | None) -> str | None:
            if path := local_path(uri or ""):
                for folder in filter(path.is_relative_to, former):
                    return (artifacts / path.relative_to(folder)).as_uri()
            return uri

        connection.create_function("moved", 1, moved)
        for table, column in LOCATION_COLUMNS:
            connection.execute(f"UPDATE {table} SET {column} = moved({column})")


def _is_same(first: Path, second: Path) -> bool:
    """Whether two paths are one folder, as when a home is reached through a symbolic link."""
    with suppress(OSError):
        return first.samefile(second)
    return False
