"""What MLflow holds for a home, for the commands that list and delete."""

import logging
import shutil
from dataclasses import dataclass

from mlflow import MlflowClient
from mlflow.entities import Run, ViewType
from mlflow.exceptions import MlflowException

from trocar.errors import RunError
from trocar.store.home import Home
from trocar.store.record import Record
from trocar.tracking.artifacts import Artifacts, local_path
from trocar.tracking.mirror.checkpoint_copy import CheckpointCopy
from trocar.tracking.mirror.runs import runs_of
from trocar.tracking.mirror.sync_state import SyncState, run_key
from trocar.tracking.models.versions import Versions
from trocar.tracking.server import Server, every, explain
from trocar_trainables import InputError

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class ModelRow:
    name: str
    champion: int | None
    """The champion's version."""
    sweep: str | None
    scores: dict[str, float]
    """The champion's, by metric."""
    size: int
    """Of all its versions, in bytes. A version and its copy count once."""


def mirrored_checkpoints(home: Home, record: Record) -> dict[int, int]:
    """The best epoch of each trial whose checkpoint MLflow holds whole, in a live run.

    MLflow itself is asked, and the answer is empty if it cannot be reached.
    """
    server, folder = Server(home), home.sweep(record.space.name)
    # Only there would `promote` look for a checkpoint.
    if SyncState.read(folder).server != server.name:
        return {}
    held = {}
    try:
        runs = _runs(server.client(), record, ViewType.ACTIVE_ONLY)
        uris = {run.data.tags["trocar.run"]: run.info.artifact_uri for run in runs}
        for trial in record.trials:
            if trial.scored and (uri := uris.get(run_key(trial))):
                epoch, checkpoints = (
                    trial.best_epoch(record.goal),
                    record.checkpoints(folder, trial),
                )
                if CheckpointCopy(Artifacts(server, uri), checkpoints, epoch).is_whole():
                    held[trial.number] = epoch
    except Exception:
        return {}
    return held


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
        for version in Versions(server, client).protect(_log.warning):
            if version.run_id in {run.info.run_id for run in runs}:
                raise RunError(
                    f"nothing was deleted, because version {version.version} of {version.name} "
                    "could not be copied out of the sweep's experiment."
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
        versions.protect(_log.warning)
        ours = list(versions.search("tags.`trocar.sweep` LIKE '%'"))
        for name in sorted({version.name for version in ours}):
            number = client.get_registered_model(name).aliases.get("champion")
            champion = versions.get(name, str(number)) if number else None
            distinct = {
                int(v.version): v for v in (versions.current(v) for v in ours if v.name == name)
            }
            size = sum(sum(versions.files(v).sizes().values()) for v in distinct.values())
            tags = champion.tags if champion else {}
            version = int(champion.version) if champion else None
            rows.append(ModelRow(name, version, tags.get("trocar.sweep"), _scores(tags), size))
    except MlflowException as error:
        raise InputError(f"cannot use MLflow at {server.name}: {explain(error)}") from None
    return rows


def _runs(client: MlflowClient, record: Record, view: int) -> list[Run]:
    """From every experiment, since the sweep's may have been renamed or be an account's own."""
    ids = [experiment.experiment_id for experiment in every(client.search_experiments, view)]
    return list(runs_of(client, record, ids, view)) if ids else []


def _remove_if_empty(client: MlflowClient, experiment_id: str, record: Record) -> None:
    """It is renamed first, or else a new sweep of that name would restore it with its runs."""
    experiment = client.get_experiment(experiment_id)
    if experiment.lifecycle_stage == "deleted":
        return
    ids = [experiment_id]
    if not (client.search_runs(ids, max_results=1) or client.search_logged_models(ids)):
        name = f"{experiment.name} (deleted {record.header.id[:8]})"
        client.rename_experiment(experiment_id, name)
        client.delete_experiment(experiment_id)


def _scores(tags: dict[str, str]) -> dict[str, float]:
    scores = {}
    for key, value in tags.items():
        if not key.startswith(("trocar.", "mlflow.")):
            try:
                scores[key] = float(value)
            except ValueError:
                continue
    return scores
