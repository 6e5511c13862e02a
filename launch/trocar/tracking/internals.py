"""All that trocar needs of MLflow for which MLflow has no public call.

An upgrade of MLflow may break any of this, so tests/launch/tracking/test_internals.py checks each
assumption. Each function imports what it needs, so that a break affects only its own callers.
"""

import importlib
import importlib.util
import os
import re
import sqlite3
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from importlib.resources import files
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from mlflow.store.artifact.artifact_repo import ArtifactRepository
    from starlette.types import ASGIApp

LOCATION_COLUMNS = (
    ("experiments", "artifact_location"),
    ("runs", "artifact_uri"),
    ("logged_models", "artifact_location"),
    ("model_versions", "storage_location"),
    ("model_versions", "source"),
)
"""The tables and columns in which MLflow's database holds absolute paths of artifacts."""

EXPERIMENT_LOCATIONS = """
SELECT name, artifact_location, EXISTS (
    SELECT 1 FROM runs JOIN tags USING (run_uuid)
    WHERE runs.experiment_id = experiments.experiment_id AND tags.key = 'trocar.sweep_id'
)
FROM experiments JOIN experiment_tags USING (experiment_id)
WHERE key = 'mlflow.experimentKind' AND artifact_location LIKE '%/artifacts'
AND (artifact_location LIKE 'file:///%' OR artifact_location LIKE 'trocar-%')
AND artifact_location != ?
"""
"""Finds experiments that look like trocar's and keep their artifacts elsewhere than at `?`.

A row has the name, the location, and whether the experiment holds a sweep's runs.
"""

LIVE_RUNS = "SELECT run_uuid, artifact_uri FROM runs WHERE lifecycle_stage = 'active'"
VERSIONS = """
SELECT name, version, source, run_id, description, storage_location FROM model_versions
WHERE current_stage != 'Deleted_Internal'
"""
VERSION_TAGS = "SELECT name, version, key, value FROM model_version_tags"
ALIASES = "SELECT name, version FROM registered_model_aliases WHERE alias = ?"

TIMEOUT_VARIABLE = "MLFLOW_HTTP_REQUEST_TIMEOUT"
USUAL_TIMEOUT = 20
"""In seconds. It is short, so that a dead server is noticed soon."""
_UNKNOWN_SIZE = 2 * 10**9
_SLOWEST_BYTES_PER_SECOND = 10**6

_timeouts_lock = threading.Lock()
_timeouts: list[int] = []
"""The usual timeout, then that of each transfer in progress."""


@contextmanager
def transfer_timeout(size: int = _UNKNOWN_SIZE) -> Iterator[None]:
    """Lengthen the request timeout, so that this many bytes can be sent or fetched.

    A server answers an upload only once it has stored the file. The client takes no timeout as an
    argument, but reads it from the environment for each request. All threads share that, so the
    longest timeout in use applies.
    """
    timeout = 120 + size // _SLOWEST_BYTES_PER_SECOND
    with _timeouts_lock:
        if len(_timeouts) < 2:
            _timeouts[:] = [int(os.environ.get(TIMEOUT_VARIABLE, USUAL_TIMEOUT))]
        _timeouts.append(timeout)
        os.environ[TIMEOUT_VARIABLE] = str(max(_timeouts))
    try:
        yield
    finally:
        with _timeouts_lock:
            del _timeouts[_timeouts.index(timeout, 1)]
            os.environ[TIMEOUT_VARIABLE] = str(max(_timeouts))


def artifact_repository(uri: str, tracking_uri: str) -> "ArtifactRepository":
    """MLflow's access to the files at a URI. Unlike the client, it can delete them."""
    from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository

    return get_artifact_repository(uri, tracking_uri=tracking_uri)


def register_repository(scheme: str, repository: "type[ArtifactRepository]") -> None:
    """An entry point would do the same, but have each program that imports MLflow import trocar."""
    from mlflow.store.artifact.artifact_repository_registry import _artifact_repository_registry

    _artifact_repository_registry.register(scheme, repository)


def import_database_store() -> None:
    """Import the libraries that MLflow would otherwise import when it first opens a database."""
    importlib.import_module("mlflow.store.tracking.sqlalchemy_store")


def drop_caches(uri: str) -> None:
    """Empty MLflow's cache of artifact locations, and close its connections to a database.

    The cache is keyed by run id, and a copied home has the same ids as its original. An open
    connection would go on writing to a database file that has been deleted or replaced.
    """
    from mlflow.store.model_registry.sqlalchemy_store import SqlAlchemyStore as RegistryStore
    from mlflow.store.tracking.sqlalchemy_store import SqlAlchemyStore as TrackingStore
    from mlflow.tracking._tracking_service import utils

    utils._artifact_repos_cache.clear()
    for store in (TrackingStore, RegistryStore):
        if engine := store._engine_map.get(uri):
            engine.dispose()


@cache
def known_schemas() -> list[str]:
    """The id of every database schema that the installed MLflow knows, newest first."""
    from alembic.script import ScriptDirectory

    scripts = ScriptDirectory(str(files("mlflow.store.db_migrations")))
    return [script.revision for script in scripts.walk_revisions()]


def has_newest_schema(database: sqlite3.Connection) -> bool:
    """As `known_schemas` would tell, without importing MLflow: its migrations' files are read."""
    package = importlib.util.find_spec("mlflow")
    folder = Path(str(package and package.origin)).with_name("store") / "db_migrations/versions"
    quoted = re.compile(rf"""revision\b.*["']{schema_of(database)}["']""")
    # The newest is named once, by itself. Each other is also named by its successor.
    return sum(len(quoted.findall(file.read_text("utf-8"))) for file in folder.glob("*.py")) == 1


def schema_of(database: sqlite3.Connection) -> str | None:
    """The id of a database's schema, or None if the database is empty."""
    if not database.execute(
        "SELECT 1 FROM sqlite_master WHERE name = 'alembic_version'"
    ).fetchall():
        return None
    rows = database.execute("SELECT version_num FROM alembic_version").fetchall()
    return str(rows[0][0]) if rows else None


def migrate(uri: str) -> None:
    """Create or upgrade a database's tables: `mlflow db upgrade`, without a new process."""
    from mlflow.db import upgrade

    upgrade.main([uri], standalone_mode=False)


def start_page() -> str:
    """MLflow's own, but a new browser gets the pages for training, and not for language models."""
    page = (files("mlflow.server") / "js/build/index.html").read_text("utf-8")
    script = """localStorage["mlflow.workflowType_v1"] ??= '"machine_learning"'"""
    return page.replace("<head>", f"<head><script>{script}</script>", 1)


def web_application(tracking_uri: str, registry_uri: str, artifacts_uri: str) -> "ASGIApp":
    """What `mlflow server` serves. That command cannot be given a check on each request."""
    from mlflow.server.fastapi_app import create_fastapi_app
    from mlflow.server.handlers import initialize_backend_stores

    initialize_backend_stores(tracking_uri, registry_uri, artifacts_uri)
    application: ASGIApp = create_fastapi_app()
    return application
