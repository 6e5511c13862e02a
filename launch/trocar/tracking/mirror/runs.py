"""Bringing MLflow's runs up to date with the record. Every step can be repeated safely."""

import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace

from mlflow import MlflowClient
from mlflow.entities import Run, ViewType
from mlflow.exceptions import MlflowException

from trocar.store.ranking import winner
from trocar.store.record import Record
from trocar.store.trial import Trial
from trocar.tracking import entries
from trocar.tracking.artifacts import Artifacts
from trocar.tracking.experiments import experiment_id
from trocar.tracking.mirror.checkpoint_copy import FOLDER
from trocar.tracking.mirror.sync_state import MirroredRun, SyncState, run_key
from trocar.tracking.mirror.writers import Point, writer_for
from trocar.tracking.server import Server, every, live_run
from trocar_spaces.syntax import dump_yaml

_LAST_METRIC = "epoch_seconds"
"""Sent after an epoch's other metrics, so its last step tells how many epochs MLflow has."""


def runs_of(
    client: MlflowClient, record: Record, experiments: list[str], view: int = ViewType.ACTIVE_ONLY
) -> Iterator[Run]:
    # The id is ours and hexadecimal, so no text of the user's reaches the query.
    query = f"tags.`trocar.sweep_id` = '{record.header.id}'"
    return every(client.search_runs, experiments, query, view, order_by=["start_time"])


class Runs:
    """A sweep's runs over one connection. It asks MLflow first, and corrects the sync state."""

    def __init__(self, server: Server, record: Record, sync_state: SyncState) -> None:
        self._server, self._client = server, server.client()
        self._record, self._sync_state = record, sync_state
        self._artifact_uris: dict[str, str] = {}
        self._has_params: set[str] = set()
        self._replaced: list[str] = []
        self._lost = {key: run.run_id for key, run in sync_state.runs.items()}
        if parent := live_run(self._client, sync_state.parent):
            self._experiment = parent.info.experiment_id
        else:
            self._experiment = experiment_id(server, self._client, record.space.name)
            self._lost["sweep"] = sync_state.parent or ""
        self._writer = writer_for(server, self._client, self._experiment)
        found = self._find()
        parent = found.pop("sweep", None)
        with self._writer.together():
            name = record.space.name
            sync_state.parent = parent.info.run_id if parent else self._create(name, "sweep")
        sync_state.runs = {
            key: self._adopt(run, sync_state.runs.get(key)) for key, run in found.items()
        }

    def artifacts(self, run_id: str) -> Artifacts:
        return Artifacts(self._server, self._artifact_uris[run_id])

    @contextmanager
    def together(self) -> Iterator[None]:
        """Update several trials in one transaction, then retire the runs that theirs replace."""
        with self._writer.together():
            yield
        while self._replaced:
            self._retire(self._replaced.pop())

    def still_has(self, trial: Trial | None) -> bool:
        """Whether the sweep's run and this trial's are alive. Raises if MLflow does not answer."""
        run_ids = [self._sync_state.parent, self._sync_state.run_id(trial) if trial else None]
        return all(self._writer.is_live(run_id) for run_id in run_ids if run_id)

    def update_sweep(self) -> None:
        record, run_id = self._record, str(self._sync_state.parent)
        ends = (trial.history[-1].ended for trial in record.trials if trial.history)
        ended = int(max(ends, default=time.time()) * 1000)
        metrics, best = [], None if record.running else winner(record)
        if best:
            epochs = sum(trial.epochs for trial in record.trials)
            scores = entries.best_scores(record, best).items()
            metrics = [Point(entries.legal_name(k), v, ended, epochs) for k, v in scores]
        tags = entries.provenance(record) | entries.sweep_tags(record)
        with self._writer.together():
            if record.running:
                self._writer.set_status(run_id, "RUNNING")
            else:
                done = "FINISHED" if best else "FAILED"
                self._writer.set_status(run_id, done if record.header.finished else "KILLED", ended)
            self._writer.log(run_id, metrics, {}, tags)
        self.artifacts(run_id).write("space.yaml", dump_yaml(record.header.space))

    def is_current(self, trial: Trial) -> bool:
        run = self._sync_state.runs.get(run_key(trial))
        return bool(
            run and (run.epochs, run.state, run.status) == (trial.epochs, *self._state(trial))
        )

    def update_trial(self, trial: Trial) -> None:
        """Send a trial's results. Its run gets its status even if some of them are refused."""
        # The state is read first: if it is final, so is the history read after it.
        state, status = self._state(trial)
        key = run_key(trial)
        trial = replace(trial, history=list(trial.history))
        with self._writer.together():
            run = self._sync_state.runs.get(key) or self._open(trial, key)
            if run.state in ("failed", "diverged") and not trial.failure:
                # It is being tried again.
                self._writer.delete_tag(run.run_id, "trocar.error")
            try:
                self._send_results(trial, run, state)
            finally:
                if status != run.status:
                    self._set_status(trial, run, status)

    def _send_results(self, trial: Trial, run: MirroredRun, state: str) -> None:
        metrics = [
            Point(entries.legal_name(name), value, int(epoch.ended * 1000), number)
            for number, epoch in enumerate(trial.history[run.epochs :], run.epochs + 1)
            for name, value in self._scores(trial, number).items()
        ]
        params = {}
        if run.run_id not in self._has_params:
            params = entries.trial_params(self._record, trial)
        tags = entries.trial_tags(self._record, trial) | {"trocar.state": state}
        try:
            self._writer.log(run.run_id, metrics, params, tags)
        except Exception:
            if self.still_has(trial):
                # One bad value fails a whole batch, and the other two kinds need not go with it.
                with suppress(Exception):
                    self._writer.log(run.run_id, metrics, {}, {})
                with suppress(Exception):
                    self._writer.log(run.run_id, [], params, {})
                with suppress(Exception):
                    self._writer.log(run.run_id, [], {}, tags)
            raise
        self._has_params.add(run.run_id)
        run.epochs, run.state = trial.epochs, state

    def _set_status(self, trial: Trial, run: MirroredRun, status: str) -> None:
        if status in ("RUNNING", "SCHEDULED"):
            self._writer.set_status(run.run_id, status)
        else:
            ended = trial.history[-1].ended if trial.scored else time.time()
            self._writer.set_status(run.run_id, status, int(ended * 1000))
        run.status = status

    def _state(self, trial: Trial) -> tuple[str, str]:
        """Ours, and MLflow's. Without a driver, a paused trial is no longer waiting its turn."""
        state = self._record.state(trial)
        halted = state == "paused" and not self._record.running
        return state, "KILLED" if halted else entries.STATUSES[state]

    def _scores(self, trial: Trial, number: int) -> dict[str, float]:
        epoch = trial.history[number - 1]
        best = entries.best_scores(self._record, trial, number)
        return {**epoch.metrics, **best, _LAST_METRIC: epoch.seconds}

    def _find(self) -> dict[str, Run]:
        """One run for each trial that has any. A deleted one is restored, with its checkpoint."""
        wanted = {run_key(trial) for trial in self._record.trials} | {"sweep"}
        runs = runs_of(self._client, self._record, [self._experiment], ViewType.ALL)
        found: dict[str, Run] = {}
        for run in sorted(runs, key=lambda run: run.info.lifecycle_stage != "active"):
            key, run_id = run.data.tags["trocar.run"], run.info.run_id
            is_active = run.info.lifecycle_stage == "active"
            self._artifact_uris[run_id] = run.info.artifact_uri
            if key in wanted and key not in found:
                found[key] = run
                if not is_active:
                    self._client.restore_run(run_id)
            elif is_active:
                self._retire(run_id)
        return found

    def _adopt(self, run: Run, known: MirroredRun | None) -> MirroredRun:
        """The sync state's entry for a run, with its results as MLflow has them."""
        run_id, tags = run.info.run_id, run.data.tags
        if tags.get("mlflow.parentRunId") != self._sync_state.parent:
            self._client.set_tag(run_id, "mlflow.parentRunId", self._sync_state.parent)
        if run.data.params:
            self._has_params.add(run_id)
        steps = (m.step for m in run.data.to_proto().metrics if m.key == _LAST_METRIC)
        known = known if known and known.run_id == run_id else MirroredRun(run_id)
        # The state may have arrived without the rest of its batch.
        state = tags.get("trocar.state", "") if known.state else ""
        return replace(known, epochs=max(steps, default=0), state=state, status=run.info.status)

    def _create(
        self, name: str, key: str, tags: dict[str, str] | None = None, start: float | None = None
    ) -> str:
        tags = entries.provenance(self._record) | (tags or {}) | {"trocar.run": key}
        started = int((start or time.time()) * 1000)
        run_id, uri = self._writer.create(name, started, tags)
        self._artifact_uris[run_id] = uri
        # If the database was lost, the former run's files may hold the only copy of a checkpoint.
        if self._server.is_own and (former := self._lost.pop(key, None)):
            with suppress(OSError):
                (self._server.artifacts / former).rename(self._server.artifacts / run_id)
        return run_id

    def _retire(self, run_id: str) -> None:
        """Delete a run whose trial has another. If MLflow refuses, the next connection tries."""
        with suppress(MlflowException):
            self._client.set_terminated(run_id, "KILLED")
            self._client.delete_run(run_id)
            if (artifacts := self.artifacts(run_id)).folder and self._record.header.began_as > 1:
                artifacts.delete(FOLDER)

    def _open(self, trial: Trial, key: str) -> MirroredRun:
        prefix = f"{trial.number}-"
        for stale in [known for known in list(self._sync_state.runs) if known.startswith(prefix)]:
            self._replaced.append(self._sync_state.runs.pop(stale).run_id)
        tags = {
            "mlflow.parentRunId": str(self._sync_state.parent),
            "trocar.trial": str(trial.number),
            "trocar.seed": str(trial.seed),
        }
        start = trial.history[0].ended - trial.history[0].seconds if trial.history else None
        run = MirroredRun(self._create(entries.run_name(trial), key, tags, start), status="RUNNING")
        self._sync_state.runs[key] = run
        return run
