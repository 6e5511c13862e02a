"""The home's own MLflow database: creating it, migrating its schema, and following a moved home."""

import logging
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path
from urllib.parse import quote, unquote

from trocar.storage.generations import connect
from trocar.storage.home import Home
from trocar.tracking import internals
from trocar.tracking.artifacts import MODELS_EXPERIMENT, artifacts_uri, local_path
from trocar_trainables import InputError

_log = logging.getLogger(__name__)


def sqlite_uri(database: Path) -> str:
    return f"sqlite:///{quote(str(database))}"


def own_name(home: Home) -> str:
    """What the home's own MLflow is called, on any machine."""
    return f"{home}/mlflow" if home.is_remote else sqlite_uri(home.database)


def sqlite_path(uri: str) -> Path | None:
    return Path(unquote(uri.removeprefix("sqlite:///"))) if uri.startswith("sqlite:///") else None


def prepare(home: Home) -> None:
    """Make the database ready for a client. The caller holds the home's MLflow lock."""
    _migrate(home)
    _relocate(home)
    internals.drop_caches(sqlite_uri(home.database))


def _migrate(home: Home) -> None:
    """Give the database the installed MLflow's schema.

    Left to itself, MLflow migrates an older database in place if tables are missing, and refuses
    it otherwise. Its migrations cannot be undone or safely interrupted, so they run on a copy.
    """
    database = home.database
    with connect(database) as connection:
        found, known = internals.schema_of(connection), internals.known_schemas()
    if found == known[0]:
        return
    installed, shown = version("mlflow"), own_name(home) if home.is_remote else database
    if found and found not in known:
        raise InputError(f"{shown} was written by a newer MLflow than {installed}. Upgrade MLflow.")
    with home.database_draft() as draft:
        if found:
            with home.database_backup(installed) as backup:
                _copy(database, backup)
            _copy(database, draft)
        internals.migrate(sqlite_uri(draft))
        _copy(draft, database)
    if found:
        _log.warning(
            f"Migrated {shown} to MLflow {installed}. An older MLflow cannot open it "
            f"now; {backup.name}, beside it, is the database as it was."
        )


def _copy(source: Path, target: Path) -> None:
    """Copy a database in one transaction, so that the target is never seen half written."""
    with connect(source) as reader, connect(target) as writer:
        reader.backup(writer)


def _relocate(home: Home) -> None:
    """If the home has moved, rewrite its artifacts' locations, all in one transaction.

    MLflow stores absolute locations, and has no call that changes one.
    """
    artifacts = artifacts_uri(home)
    with connect(home.database) as connection, connection:
        rows = connection.execute(internals.EXPERIMENT_LOCATIONS, [artifacts]).fetchall()
        names = {MODELS_EXPERIMENT, *home.sweep_names()} if rows else set()
        # A user may have added experiments that keep their artifacts elsewhere on purpose.
        ours = (uri for name, uri, has_trials in rows if has_trials or name in names)
        if not (former := {_as_uri(uri) for uri in ours if not _is_in(home, uri)}):
            return

        def moved(uri: str | None) -> str | None:
            for folder in former:
                if f"{_as_uri(uri or '')}/".startswith(f"{folder}/"):
                    return artifacts + _as_uri(uri or "").removeprefix(folder)
            return uri

        connection.create_function("moved", 1, moved)
        for table, column in internals.LOCATION_COLUMNS:
            connection.execute(f"UPDATE {table} SET {column} = moved({column})")


def _as_uri(location: str) -> str:
    return path.as_uri() if (path := local_path(location)) else location


def _is_in(home: Home, artifacts: str) -> bool:
    """Whether it is the home's own folder, as when a home is reached through a symbolic link."""
    with suppress(OSError):
        if path := local_path(artifacts):
            return path.parent.samefile(home.artifacts.parent)
    return False
