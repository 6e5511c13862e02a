"""What MLflow holds for a home, for the commands that list and clean."""

from dataclasses import dataclass
from pathlib import Path

from mlflow.exceptions import MlflowException

from trocar.store.home import Home, SweepFolder
from trocar.store.record import Record
from trocar.store.sizes import size_of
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
    server, folder = Server(home), home.sweep(record.space.name)
    # `promote` looks for a checkpoint only in the MLflow that the sweep was mirrored to.
    if SyncState.read(folder).server != server.name:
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
                checkpoints = record.checkpoints(folder, trial)
                if CheckpointCopy(Artifacts(server, uri), checkpoints, epoch).is_whole():
                    held[trial.number] = epoch
    except Exception:
        return {}
    return held


def run_folders(home: Home, folder: SweepFolder) -> list[Path]:
    """The folders of a sweep's runs in the home's own MLflow, found without asking MLflow."""
    sync_state = SyncState.read(folder)
    run_ids = filter(None, [sync_state.parent, *(run.run_id for run in sync_state.runs.values())])
    return [path for run_id in run_ids if (path := home.artifacts / run_id).is_dir()]


def sweep_size(home: Home, folder: SweepFolder) -> int:
    """The bytes of a sweep's folder, its report, and its runs' files in the home's own MLflow."""
    return size_of(
        folder.root, home.root / "reports" / folder.root.name, *run_folders(home, folder)
    )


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
