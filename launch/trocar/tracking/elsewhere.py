"""Reading sweeps from an MLflow server, on a machine that lacks their home."""

import json
import logging
import time
import unicodedata
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from trocar.storage.home import Home
from trocar.storage.sweep import SweepStore
from trocar.store.trial import Trial
from trocar.tracking.artifacts import Artifacts
from trocar.tracking.mirror import record_copy
from trocar.tracking.mirror.checkpoint_copy import FOLDER
from trocar.tracking.mirror.sync_state import SyncState
from trocar.tracking.server import Server, all_pages, live_run
from trocar_trainables import InputError
from trocar_trainables.adapters.script import OUTPUT
from trocar_trainables.hashing import digest
from trocar_trainables.storage.node_cache import private_root
from trocar_trainables.wording import suggest

if TYPE_CHECKING:
    from mlflow.entities import Run

    from trocar_trainables.illustrations import Illustration

_log = logging.getLogger(__name__)

_PICTURES = f"{FOLDER}/pictures"
_NO_COPY = "MLflow has no copy of its record. Run `trocar sync` on it where its home is mounted."


@dataclass(frozen=True)
class CopiedSweep(SweepStore):
    """A sweep as MLflow has it. It lies in no home's `sweeps`, so nothing resumes or mirrors it.

    `home` is where commands on it keep their caches and reports.
    """

    server: Server
    parent: "Run"

    def is_running(self) -> bool:
        return bool(self.parent.info.status == "RUNNING")

    def traceback_file(self, number: int) -> str:
        runs = SyncState.read(self).runs.items()
        found = (run.run_id for key, run in runs if key.startswith(f"{number}-"))
        return f"runs:/{next(found, '?')}/traceback.txt"

    def illustrations(self, trial: Trial, epoch: int) -> list["Illustration"]:
        from trocar_trainables.illustrations import read_illustrations  # Matplotlib is slow.

        run = SyncState.read(self).run(trial)
        with self.server.required():
            if (
                run
                and run.pictures == epoch
                and (files := self._files(trial))
                and files.sizes(_PICTURES)
            ):
                with files.fetched(_PICTURES) as folder:
                    return read_illustrations(folder)
        return []

    def models(self, trial: Trial) -> dict[str, list[str]]:
        """By name, the URI of the last model that a trial's script logged. Its run has no other."""
        with self.server.required():
            paths = files.sizes() if (files := self._files(trial)) else {}
        names = (path.removesuffix("/MLmodel") for path in paths if path.endswith("/MLmodel"))
        run_id = SyncState.read(self).run_id(trial)
        return {
            name.removeprefix("logged/"): [f"runs:/{run_id}/{name}"]
            for name in names
            if name.split("/")[0] not in (FOLDER, OUTPUT)
        }

    def _files(self, trial: Trial) -> Artifacts | None:
        run = live_run(self.server.client(), SyncState.read(self).run_id(trial))
        return self.server.artifacts(run.info.artifact_uri) if run else None


def find_sweep(home: Home, name: str) -> SweepStore:
    """The home's sweep of this name, or else the server's. `NAME@ID` chooses among several."""
    try:
        return home.existing_sweep(name)
    except InputError as error:
        if not Server(home).is_served:
            raise
        has_sweeps = bool(home.sweep_names())
        absent = str(error) if has_sweeps else f"no sweep {name!r} in {home}."
    server, name = Server(spare_home()), unicodedata.normalize("NFC", name)
    try:
        parents = _parents(server)
    except InputError as error:
        raise InputError(f"{absent} And trocar {error}") from None
    found = [run for run in parents if name in _names(run)]
    if not found:
        known = sorted({_names(run)[0] for run in parents})
        hint = suggest(name, known) if known else "it has none."
        raise InputError(f"{absent} Nor is it in MLflow at {server.name}: {hint}")
    if found[1:]:
        raise InputError(
            f"MLflow at {server.name} has {len(found)} sweeps named {name!r}. Give one of these "
            f"in place of the name: {', '.join(map(_describe, found))}."
        )
    info, tags = found[0].info, found[0].data.tags
    if record_copy.TAG not in tags:
        raise InputError(f"{name} is not in {home}, and {_NO_COPY}")
    notes = server.home.cached.below(f"records/{digest([server.name, info.run_id])}")
    workplace = home if has_sweeps else server.home
    store = CopiedSweep(workplace, tags["trocar.sweep"], notes, server, found[0])
    with server.required():
        record_copy.download(server.artifacts(info.artifact_uri), store, server.name, info.run_id)
    facts = json.loads(tags[record_copy.TAG])
    _log.warning(
        f"{name} is read from MLflow at {server.name}, as it was in {facts['home']} at "
        f"{_when(facts['saved'])}."
    )
    return store


def served_sweeps() -> list[dict[str, Any]]:
    """What the server's tags give of each sweep's row in `trocar list`."""
    parents, rows = _parents(Server(spare_home())), []
    names = [_names(run)[0] for run in parents]
    for run in parents:
        plain, full = _names(run)
        copy = run.data.tags.get(record_copy.TAG)
        row = json.loads(copy)["row"] if copy else {"error": _NO_COPY}
        rows.append(row | {"name": full if names.count(plain) > 1 else plain})
    return sorted(rows, key=lambda row: row["name"])


def spare_home() -> Home:
    """In the user's cache. It stands in for a home that this machine lacks, and must not create."""
    return Home.at(private_root() / "mlflow")


def _parents(server: Server) -> list["Run"]:
    with server.required():
        client = server.client()
        ids = [each.experiment_id for each in all_pages(client.search_experiments)]
        return list(all_pages(client.search_runs, ids, "tags.`trocar.run` = 'sweep'"))


def _names(parent: "Run") -> tuple[str, str]:
    name = parent.data.tags.get("trocar.sweep", "")
    return name, f"{name}@{parent.info.run_id[:8]}"


def _describe(parent: "Run") -> str:
    home = json.loads(parent.data.tags.get(record_copy.TAG, "{}")).get("home", "an unknown home")
    return f"{_names(parent)[1]} (begun {_when(parent.info.start_time / 1000)} in {home})"


def _when(seconds: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(seconds))
