"""What MLflow holds for a home, for the commands that clean and delete."""

from contextlib import suppress
from dataclasses import replace

from mlflow import MlflowClient
from mlflow.entities import ViewType

from trocar.errors import RunError
from trocar.storage.home import Home
from trocar.storage.sweep import SweepStore
from trocar.store.record import Record
from trocar.tracking.artifacts import MODELS_EXPERIMENT
from trocar.tracking.database import own_name, sqlite_uri
from trocar.tracking.inventory import run_ids
from trocar.tracking.migrations import MigratedVersions
from trocar.tracking.mirror.checkpoint_copy import CheckpointCopy
from trocar.tracking.mirror.record_copy import later_home
from trocar.tracking.mirror.runs import runs_of
from trocar.tracking.mirror.script_copy import CONFIG
from trocar.tracking.mirror.sync_state import STATE_FILE, SyncState, run_key
from trocar.tracking.server import Server, all_pages, explain, is_missing

_COMPARISONS = "comparisons"
"""The folder, among a sweep's artifacts, of the reports that it shares with other sweeps."""


def mirrored_checkpoints(home: Home, record: Record) -> dict[int, int]:
    """The best epoch of each trial whose checkpoint MLflow holds whole, in a live run.

    MLflow itself is asked. The answer is empty if it cannot be reached, or lies in the same bucket.
    """
    server, store = Server(home), home.sweep(record.space.name)
    # `promote` looks for a checkpoint only in the MLflow that the sweep was mirrored to.
    if server.is_in_bucket or SyncState.read(store).server != server.name:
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
                if CheckpointCopy(server.artifacts(uri), checkpoints, epoch).is_whole():
                    held[trial.number] = epoch
    except Exception:
        return {}
    return held


def remove_sweep(store: SweepStore, record: Record) -> None:
    """Remove a sweep from the MLflow in use and from the home's own. Registered models stay.

    MLflow itself only marks a run as deleted, and goes on serving its files, which show patients.

    Raises `RunError` if any of it may be left, there or in another MLflow that it was sent to.
    """
    name, home = store.name, store.home
    servers = [Server(home)]
    if not servers[0].is_own and home.has_database():
        servers.append(Server(home, sqlite_uri(home.database)))
    state = SyncState.read(store)
    left = state.parents()
    left.pop(own_name(home), None)
    reports = home.reports_on(name)
    for server in servers:
        client = server.checked_client()
        try:
            with server.changing():
                removed = _Removal(server, client, record).run(reports)
        except Exception as error:
            raise RunError(
                f"{name} is not deleted, as its files, pictures included, could not all be removed "
                f"from MLflow at {server.name}: {explain(error)}"
            ) from None
        # The run's id shows where one MLflow has gone by two addresses.
        left = {uri: run for uri, run in left.items() if uri != server.name and run not in removed}
    # If the home's database was lost, only the sync state knows of these.
    home.delete_artifacts(run_ids(store))
    if left:
        replace(state if state.server in left else SyncState(), former=left).write(store)
        raise RunError(
            f"{name} is not deleted, as its runs and pictures are still in {', '.join(left)}. Run "
            "the same command with MLFLOW_TRACKING_URI set to that. If that MLflow is gone, first "
            f"remove {store.notes.address(STATE_FILE)}."
        )


class _Removal:
    """Of one sweep from one MLflow. What is cut short is finished by another."""

    def __init__(self, server: Server, client: MlflowClient, record: Record) -> None:
        self._server, self._client, self._record = server, client, record
        experiments = all_pages(client.search_experiments, ViewType.ALL)
        self._experiments = {found.experiment_id: found.name for found in experiments}
        # In any experiment, since the sweep's own may not bear its name.
        self._runs = list(runs_of(client, record, list(self._experiments), ViewType.ALL))
        if any(later_home(run, server.home, record) for run in self._runs):
            self._runs = []

    def run(self, reports: list[str]) -> set[str]:
        """Returns the ids of the runs that it removed. `reports` are those that the home has."""
        run_ids = {run.info.run_id for run in self._runs}
        if run_ids:
            self._remove_unregistered_models(run_ids)
        self._remove_comparisons({title for title in reports if "+" in title}, run_ids)
        for run in self._runs:
            self._remove_files(run.info.run_id, run.info.artifact_uri)
            if run.info.lifecycle_stage == "active":
                self._client.delete_run(run.info.run_id)
        for experiment in {run.info.experiment_id for run in self._runs}:
            self._remove_if_empty(experiment)
        if self._server.is_in_bucket:
            self._remove_strays()
        return run_ids

    def _remove_strays(self) -> None:
        """A mirror that was killed leaves files of runs that never reached the bucket."""
        home = self._server.home
        known = {each for name in home.sweep_names() for each in run_ids(home.sweep(name))}
        for run_id in home.runs_with(f"artifacts/{CONFIG}") - known:
            try:
                self._client.get_run(run_id)
            except Exception as error:
                if not is_missing(error):
                    raise
                home.delete_artifacts([run_id])

    def _remove_unregistered_models(self, run_ids: set[str]) -> None:
        """A promotion that failed leaves one. Raises if a registered model would lose its files."""
        versions = MigratedVersions(self._server, self._client)
        at_risk = [version for version in versions.uncopied if version.run_id in run_ids]
        # A copy's source is another version, so only the location tells whose files it has.
        held = [(v, versions.location(v).split("/")) for v in versions.search("")]
        at_risk += [version for version, parts in held if run_ids.intersection(parts)]
        if at_risk:
            raise RunError(
                f"version {at_risk[0].number} of {at_risk[0].name} keeps its files among the "
                "sweep's. Log and register it anew, and delete that version."
            )
        places = {run.info.experiment_id for run in self._runs}
        places |= {key for key, name in self._experiments.items() if MODELS_EXPERIMENT in name}
        needed = {part for version, parts in held for part in (*parts, *version.source.split("/"))}
        for model in list(all_pages(self._client.search_logged_models, list(places))):
            # The tag also covers a model that was registered in another registry.
            is_registered = model.model_id in needed or "mlflow.modelVersions" in model.tags
            if model.source_run_id in run_ids and not is_registered:
                self._remove_files(model.model_id, model.artifact_location)
                self._client.delete_logged_model(model.model_id)

    def _remove_comparisons(self, titles: set[str], run_ids: set[str]) -> None:
        """A report on several sweeps shows the pictures of all, and may be attached to each."""
        for run in self._runs:
            if run.data.tags.get("trocar.run") == "sweep":
                attached = self._server.artifacts(run.info.artifact_uri).sizes(_COMPARISONS)
                titles |= {path.split("/")[1] for path in attached}
        if not titles:
            return
        home = self._server.home
        states = (SyncState.read(home.sweep(name)) for name in home.sweep_names())
        others = {run_id for state in states for run_id in state.parents().values()} - run_ids
        query = "tags.`trocar.run` = 'sweep'"
        for run in all_pages(
            self._client.search_runs, list(self._experiments), query, ViewType.ALL
        ):
            if run.info.run_id in others:
                for title in titles:
                    self._delete(run.info.artifact_uri, f"{_COMPARISONS}/{title}")
        home.delete_reports(titles)

    def _remove_files(self, owner: str, uri: str) -> None:
        """Remove all files of the run or logged model whose id is `owner`."""
        if not uri.endswith(f"/{owner}/artifacts"):
            raise RunError(f"{uri} is not a folder of {owner} alone.")
        self._delete(uri, "")
        if folder := self._server.artifacts(uri).folder:
            with suppress(OSError):
                folder.parent.rmdir()

    def _delete(self, uri: str, below: str) -> None:
        """Delete, and then look: a store may ignore the request, as S3 does with locked files."""
        artifacts = self._server.artifacts(uri)
        if artifacts.folder or artifacts.sizes(below):
            artifacts.delete(below)
            if artifacts.sizes(below):
                raise RunError(f"its store has kept {uri}. Ask the server's admin to remove it.")

    def _remove_if_empty(self, experiment_id: str) -> None:
        """Rename and delete it. Under its old name, a new sweep would restore it with its runs."""
        client, ids = self._client, [experiment_id]
        experiment = client.get_experiment(experiment_id)
        if experiment.lifecycle_stage == "deleted":
            return
        if not (client.search_runs(ids, max_results=1) or client.search_logged_models(ids)):
            name = f"{experiment.name} (deleted {self._record.header.id[:8]})"
            client.rename_experiment(experiment_id, name)
            client.delete_experiment(experiment_id)
