"""What MLflow holds for a home, for the commands that list and clean."""

from dataclasses import dataclass

from mlflow.exceptions import MlflowException

from trocar.storage.home import Home
from trocar.storage.sweep import SweepStore
from trocar.store.record import Record
from trocar.tracking.artifacts import Artifacts
from trocar.tracking.mirror.checkpoint_copy import CheckpointCopy
from trocar.tracking.mirror.runs import runs_of
from trocar.tracking.mirror.sync_state import SyncState, run_key
from trocar.tracking.models.versions import Versions
from trocar.tracking.server import Server, all_pages, explain
from trocar_trainables import InputError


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


def mirrored_checkpoints(home: Home, record: Record) -> dict[int, int]:
    """The best epoch of each trial whose checkpoint MLflow holds whole, in a live run.

    MLflow itself is asked, and the answer is empty if it cannot be reached.
    """
    server, store = Server(home), home.sweep(record.space.name)
    # `promote` looks for a checkpoint only in the MLflow that the sweep was mirrored to.
    if SyncState.read(store).server != server.name:
        return {}
    held = {}
    try:
        client = server.client()
        # In any experiment, since the sweep's own may not bear its name.
        ids = [experiment.experiment_id for experiment in all_pages(client.search_experiments)]
        runs = runs_of(client, record, ids)
        uris = {run.data.tags["trocar.run"]: run.info.artifact_uri for run in runs}
        for trial in record.trials:
            if trial.scored and (uri := uris.get(run_key(trial))):
                epoch = trial.best_epoch(record.goal)
                checkpoints = record.checkpoints(store, trial)
                if CheckpointCopy(Artifacts(server, uri), checkpoints, epoch).is_whole():
                    held[trial.number] = epoch
    except Exception:
        return {}
    return held


def run_ids(store: SweepStore) -> list[str]:
    """Of a sweep's runs, found without asking MLflow."""
    sync_state = SyncState.read(store)
    return list(filter(None, [sync_state.parent, *(r.run_id for r in sync_state.runs.values())]))


def sweep_size(store: SweepStore) -> int:
    """The bytes of a sweep's folder, its report, and its runs' files in the home's own MLflow."""
    return store.size(run_ids(store))


def list_models(home: Home) -> list[ModelRow]:
    """The registered models that trocar has promoted, by name."""
    server = Server(home)
    if server.is_own and not home.database.exists():
        return []
    client = server.checked_client()
    versions, rows = Versions(server, client), []
    try:
        versions.protect()
        ours = list(versions.search("tags.`trocar.sweep` LIKE '%'"))
        for name in sorted({version.name for version in ours}):
            number = client.get_registered_model(name).aliases.get("champion")
            champion = versions.get(name, int(number)) if number else None
            distinct = {v.number: v for v in (versions.current(v) for v in ours if v.name == name)}
            size = sum(sum(versions.files(v).sizes().values()) for v in distinct.values())
            if champion:
                sweep = champion.tags.get("trocar.sweep")
                rows.append(ModelRow(name, champion.number, sweep, champion.scores, size))
            else:
                rows.append(ModelRow(name, None, None, {}, size))
    except MlflowException as error:
        raise InputError(f"cannot use MLflow at {server.name}: {explain(error)}") from None
    return rows
