"""Looking up models and runs. Importing MLflow takes seconds, so the home's own is read directly.

That is done only where its database needs no migration and no repair. Otherwise MLflow is asked.
"""

import os
import sqlite3
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass
from pathlib import Path

from trocar.storage.generations import connect
from trocar.storage.home import Home
from trocar.storage.sweep import SweepStore
from trocar.tracking import internals
from trocar.tracking.artifacts import Artifacts, artifacts_uri
from trocar.tracking.migrations import MigratedVersions, are_migrated
from trocar.tracking.mirror.sync_state import SyncState
from trocar.tracking.server import Server
from trocar.tracking.versions import CHAMPION, Version


@dataclass(frozen=True)
class ModelRow:
    """A registered model, as `trocar list` shows it."""

    name: str
    champion: int | None
    """The champion's version."""
    sweep: str | None
    scores: dict[str, float]
    """The champion's scores, by metric."""
    size: int
    """The bytes of all its versions. A version and its copy count once."""


@dataclass(frozen=True)
class _Registered:
    versions: list[Version]
    champion: Callable[[str], Version | None]
    files: Callable[[Version], Artifacts]


def run_ids(store: SweepStore) -> list[str]:
    """Of a sweep's runs, found without asking MLflow."""
    sync_state = SyncState.read(store)
    return list(filter(None, [sync_state.parent, *(r.run_id for r in sync_state.runs.values())]))


def sweep_size(store: SweepStore) -> int:
    """The bytes of a sweep's folder, its report, and its runs' files in the home's own MLflow."""
    return store.size(run_ids(store))


def list_models(home: Home) -> list[ModelRow]:
    """The registered models that trocar has promoted, by name."""
    server, rows = Server(home), []
    if server.is_own and not home.has_database():
        return []
    with server.required():
        found = _read_registry(server) or _ask_registry(server)
        for name in sorted({version.name for version in found.versions}):
            size = sum(
                sum(found.files(v).sizes().values()) for v in found.versions if v.name == name
            )
            if champion := found.champion(name):
                sweep = champion.tags.get("trocar.sweep")
                rows.append(ModelRow(name, champion.number, sweep, champion.scores, size))
            else:
                rows.append(ModelRow(name, None, None, {}, size))
    return rows


def own_champion(home: Home, name: str) -> Path | None:
    """The stored folder of a model's champion, if that can be found without MLflow."""
    found = None if home.is_remote else _read_registry(Server(home))
    folder = found.files(champion).folder if found and (champion := found.champion(name)) else None
    return folder if folder and (folder / "MLmodel").exists() else None


def own_sweep_files(store: SweepStore) -> Artifacts | None:
    """Those of a sweep's own run, if the home's MLflow is seen to hold all of the sweep's runs."""
    server, state = Server(store.home), SyncState.read(store)
    if state.server != server.name or (state.is_behind(store) and not store.is_running()):
        return None
    with _own_database(server) as database:
        live = dict(database.execute(internals.LIVE_RUNS)) if database else {}
        if state.parent and live.keys() >= {*run_ids(store)}:
            return server.artifacts(live[state.parent])
    return None


def _ask_registry(server: Server) -> _Registered:
    versions = MigratedVersions(server, client := server.client())

    def champion(name: str) -> Version | None:
        number = client.get_registered_model(name).aliases.get(CHAMPION)
        return versions.get(name, int(number)) if number else None

    return _Registered(versions.distinct("tags.`trocar.sweep` LIKE '%'"), champion, versions.files)


def _read_registry(server: Server) -> _Registered | None:
    with _own_database(server) as database:
        if not database:
            return None
        versions, places = {}, {}
        for name, number, source, run_id, card, place in database.execute(internals.VERSIONS):
            versions[name, number] = Version(name, number, source, run_id, {}, card or "")
            places[name, number] = server.artifacts(place or source)
        for name, number, key, value in database.execute(internals.VERSION_TAGS):
            if (name, number) in versions:
                versions[name, number].tags[key] = value
        champions = dict(database.execute(internals.ALIASES, [CHAMPION]))
        ours = [version for version in versions.values() if "trocar.sweep" in version.tags]
        if are_migrated(ours):
            return _Registered(
                ours,
                lambda name: versions.get((name, champions.get(name))),
                lambda version: places[version.name, version.number],
            )
    return None


@contextmanager
def _own_database(server: Server) -> Iterator[sqlite3.Connection | None]:
    """None unless it can be read as it is. If SQLite raises an error, the block just ends."""
    home = server.home
    if not (server.is_own and home.has_database()) or os.environ.get("MLFLOW_REGISTRY_URI"):
        yield None
        return
    with (
        home.generations.current() if home.is_remote else nullcontext(),
        connect(home.database) as database,
    ):
        try:
            has_moved = database.execute(
                internals.EXPERIMENT_LOCATIONS, [artifacts_uri(home)]
            ).fetchall()
            is_usable = not has_moved and internals.has_newest_schema(database)
        except sqlite3.Error:
            is_usable = False
        with suppress(sqlite3.Error):
            yield database if is_usable else None
