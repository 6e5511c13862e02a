"""What MLflow holds for a home, for the commands that list and delete."""

import logging
import shutil
from dataclasses import dataclass
from pathlib import Path

from mlflow import MlflowClient
from mlflow.entities import Run, ViewType
from mlflow.exceptions import MlflowException

from trocar.errors import RunError
from trocar.store.home import Home, SweepFolder
from trocar.store.record import Record
from trocar.store.sizes import size_of
from trocar.tracking.artifacts import Artifacts, local_path
from trocar.tracking.mirror.checkpoint_copy import CheckpointCopy
from trocar.tracking.mirror.runs import runs_of
from trocar.tracking.mirror.sync_state import SyncState, run_key
from trocar.tracking.models.versions import Versions
from trocar.tracking.server import Server, all_pages, explain
from trocar_trainables import InputError

_log = logging.getLogger(__name__)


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
        runs = _runs(server.client(), record, ViewType.ACTIVE_ONLY)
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


def remove_sweep(home: Home, record: Record) -> None:
    """Delete a sweep's runs and, in the home's own MLflow, their files. Registered models stay."""
    server = Server(home)
    if (mirror := SyncState.read(home.sweep(record.space.name)).server) not in ("", server.name):
        _log.warning(
            f"The runs of {record.space.name} stay in {mirror}, which is not the MLflow in use."
        )
    client = server.checked_client()
    try:
        runs = _runs(client, record, ViewType.ALL)
        for version in Versions(server, client).protect():
            if version.run_id in {run.info.run_id for run in runs}:
                raise RunError(
                    f"the sweep cannot be deleted until version {version.number} of {version.name} "
                    "has been copied out of its experiment."
                )
        for run in runs:
            if run.info.lifecycle_stage == "active":
                client.delete_run(run.info.run_id)
            files = local_path(run.info.artifact_uri)
            if files and files.parent.parent.resolve() == server.artifacts.resolve():
                shutil.rmtree(files.parent, ignore_errors=True)
        for experiment in {run.info.experiment_id for run in runs}:
            _remove_if_empty(client, experiment, record)
    except MlflowException as error:
        raise RunError(f"MLflow at {server.name}: {explain(error)}") from None


def list_models(home: Home) -> list[ModelRow]:
    """The registered models that trocar has promoted, by name."""
    server = Server(home)
    if server.is_own and not server.database.exists():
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


def _runs(client: MlflowClient, record: Record, view: int) -> list[Run]:
    """A sweep's runs in any experiment, since its own may not bear the sweep's name."""
    ids = [experiment.experiment_id for experiment in all_pages(client.search_experiments, view)]
    return list(runs_of(client, record, ids, view)) if ids else []


def _remove_if_empty(client: MlflowClient, experiment_id: str, record: Record) -> None:
    """Rename and delete it. Under its old name, a new sweep would restore it with its runs."""
    experiment = client.get_experiment(experiment_id)
    if experiment.lifecycle_stage == "deleted":
        return
    ids = [experiment_id]
    if not (client.search_runs(ids, max_results=1) or client.search_logged_models(ids)):
        name = f"{experiment.name} (deleted {record.header.id[:8]})"
        client.rename_experiment(experiment_id, name)
        client.delete_experiment(experiment_id)
