"""The home's own MLflow database: creating it, and migrating it to a newer MLflow's schema."""

import logging
import sqlite3
from contextlib import closing
from pathlib import Path

import mlflow

from trocar.tracking import internals
from trocar.tracking.server import sqlite_uri
from trocar_trainables import InputError
from trocar_trainables.storage.sharing import share_like_parent

_log = logging.getLogger(__name__)


def connect(database: Path) -> "closing[sqlite3.Connection]":
    return closing(sqlite3.connect(database, timeout=60))


def bring_up_to_date(database: Path) -> None:
    """Give the database the installed MLflow's schema. The caller holds the home's MLflow lock.

    Left to itself, MLflow migrates an older database in place if tables are missing, and refuses
    it otherwise. Its migrations cannot be undone or safely interrupted, so they run on a copy.
    """
    with connect(database) as connection:
        found, known = internals.schema_of(connection), internals.known_schemas()
    if found == known[0]:
        return
    if found and found not in known:
        raise InputError(
            f"{database} was written by a newer MLflow than {mlflow.__version__}. Upgrade MLflow."
        )
    draft = database.with_name(".mlflow-draft.db")
    backup = database.with_name(f"mlflow-before-{mlflow.__version__}.db")
    try:
        draft.unlink(missing_ok=True)
        if found:
            _copy(database, backup)
            share_like_parent(backup)
            _copy(database, draft)
        internals.migrate(sqlite_uri(draft))
        _copy(draft, database)
    finally:
        draft.unlink(missing_ok=True)
    if found:
        _log.warning(
            f"Migrated {database} to MLflow {mlflow.__version__}. An older MLflow cannot open it "
            f"now; {backup.name}, beside it, is the database as it was."
        )


def _copy(source: Path, target: Path) -> None:
    """Copy a database in one transaction, so that the target is never seen half written."""
    with connect(source) as reader, connect(target) as writer:
        reader.backup(writer)
