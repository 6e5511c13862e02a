"""Bringing MLflow's runs up to date with the record. Every step can be repeated safely."""

import json
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace

from mlflow import MlflowClient
from mlflow.entities import Metric, Param, Run, RunInfo, RunTag, ViewType
from mlflow.exceptions import MlflowException

from trocar.analysis.gain import gain
from trocar.analysis.ranking import winner
from trocar.errors import RunError
from trocar.storage.sweep import SweepStore
from trocar.store.record import Record
from trocar.store.trial import Trial
from trocar.tracking import entries
from trocar.tracking.artifacts import INTERIM_REPORT, Artifacts
from trocar.tracking.logged import Logged
from trocar.tracking.mirror import pages, record_copy
from trocar.tracking.mirror.checkpoint_copy import FOLDER
from trocar.tracking.mirror.courier import Courier
from trocar.tracking.mirror.script_copy import SOURCE, ScriptCopy
from trocar.tracking.mirror.sync_state import MirroredRun, SyncState, run_key
from trocar.tracking.server import Server, all_pages, is_unavailable, live_run
from trocar_spaces.syntax import dump_yaml

_LAST_METRIC = "epoch_seconds"
"""Sent after an epoch's other metrics, so its last step tells how many epochs MLflow has."""


def runs_of(
    client: MlflowClient, record: Record, experiments: list[str], view: int = ViewType.ACTIVE_ONLY
) -> Iterator[Run]:
    """A sweep's runs in these experiments, oldest first."""
    # The id is hexadecimal, so no text of the user's reaches the query.
    query = f"tags.`trocar.sweep_id` = '{record.header.id}'"
    return all_pages(client.search_runs, experiments, query, view, order_by=["start_time"])


class Runs:
    """A sweep's parent run and its trials' runs, over one connection to MLflow.

    Constructing it finds the runs that exist, and corrects the sync state to match them.
    """

    def __init__(
        self, server: Server, record: Record, sync_state: SyncState, courier: Courier
    ) -> None:
        self._server, self._courier = server, courier
        self._client = courier.carrying(server.client())
        self._record, self._sync_state = record, sync_state
        self._infos: dict[str, RunInfo] = {}
        self._has_params: set[str] = set()
        self._tags_sent: dict[str, dict[str, str]] = {}
        self._copies: dict[str, ScriptCopy] = {}
        """By run, while its script lives."""
        self._former_ids = {key: run.run_id for key, run in sync_state.runs.items()}
        if parent := live_run(self._client, sync_state.parent):
            if later := record_copy.later_home(parent, server.home, record):
                raise RunError(f"it has a later state of this sweep, from {later}.")
            self._sync_state.experiment = parent.info.experiment_id
        else:
            self._sync_state.experiment = server.experiment_id(self._client, record.space.name)
            self._former_ids["sweep"] = sync_state.parent or ""
        found = self._find()
        if parent := found.pop("sweep", None):
            sync_state.parent = parent.info.run_id
        else:
            sync_state.parent = self._create(record.space.name, "sweep", {}, list(record.trials))
        sync_state.runs = {
            key: self._read_progress(run, sync_state.runs.get(key)) for key, run in found.items()
        }

    def artifacts(self, run_id: str) -> Artifacts:
        self._courier.check()
        artifacts = self._server.artifacts(self._infos[run_id].artifact_uri)
        return self._courier.carrying(artifacts) if self._server.is_served else artifacts

    def still_has(self, trial: Trial | None) -> bool:
        """Whether the sweep's run and this trial's exist. Raises if MLflow does not answer."""
        run_ids = [self._sync_state.parent, self._sync_state.run_id(trial) if trial else None]
        return all(live_run(self._client, run_id) for run_id in run_ids if run_id)

    def update_sweep(self) -> None:
        """Send the parent run's status, tags and description, and the winner's scores."""
        record, run_id = self._record, str(self._sync_state.parent)
        metrics, best = [], None if record.running else winner(record)
        if best:
            epochs = sum(trial.epochs for trial in record.trials)
            scores = {f"winner/{k}": v for k, v in entries.best_scores(record, best).items()}
            if found := gain(record):
                scores |= {f"baseline/{record.goal.objective}": found.value, "gain": found.gain}
            ended = _milliseconds(best.history[-1].ended)
            # Not under `best/`, or the parent would tie with the winner when runs are sorted.
            metrics = [
                Metric(entries.legal_name(name), value, ended, epochs)
                for name, value in scores.items()
            ]
        self._set_status(run_id, entries.sweep_status(record), record.seconds)
        description = pages.sweep_description(record, self._sync_state)
        tags = entries.provenance(record) | entries.sweep_tags(record)
        tags |= pages.description_tags(description, self._client.get_run(run_id).data.tags)
        self._log(run_id, metrics, {}, tags)
        present = self._client.get_experiment(self._sync_state.experiment).tags
        wanted = pages.description_tags(description, present) | pages.ranked_view(record)
        for key in (key for key in wanted if wanted[key] != present.get(key)):
            self._client.set_experiment_tag(self._sync_state.experiment, key, wanted[key])
        (artifacts := self.artifacts(run_id)).write("space.yaml", dump_yaml(record.header.space))
        if record.header.finished and artifacts.sizes(INTERIM_REPORT):
            # A server may refuse. The report says when it was made.
            with suppress(MlflowException):
                artifacts.delete(INTERIM_REPORT)

    def update_record(self, store: SweepStore) -> None:
        run_id, saved = str(self._sync_state.parent), time.time()
        artifacts = self._server.artifacts(self._infos[run_id].artifact_uri)
        self._courier.call(record_copy.upload, store, self._sync_state.runs, artifacts)
        facts = {"saved": saved, "home": str(store.home), "row": entries.sweep_row(self._record)}
        facts["seconds"] = self._record.seconds
        self._client.set_tag(run_id, record_copy.TAG, json.dumps(facts))

    def is_current(self, trial: Trial) -> bool:
        run = self._sync_state.run(trial)
        return bool(
            run and (run.epochs, run.state, run.status) == (trial.epochs, *self._state(trial))
        )

    def update_trial(self, trial: Trial) -> None:
        """Send the results of a trial that does not change meanwhile.

        Its run gets its status even if some of them are refused.
        """
        state, status = self._state(trial)
        run = self._sync_state.run(trial) or self._open(trial, state)
        if run.state in ("failed", "diverged") and not trial.failure:
            # The trial is being tried again.
            self._tags_sent[run.run_id].pop("trocar.error", None)
            with suppress(MlflowException):
                self._client.delete_tag(run.run_id, "trocar.error")
        try:
            self._send_results(trial, run, state)
        finally:
            if not status == run.status == "RUNNING":
                self._set_status(run.run_id, status, trial.seconds)
                run.status = status

    def drop_if_restarted(self, trial: Trial, logged: Logged) -> None:
        """Delete a run that holds what its script logged before starting again from nothing."""
        if logged.runs and (run := self._sync_state.run(trial)):
            source = self._client.get_run(run.run_id).data.tags.get(SOURCE)
            if source and source not in [each.name for each in logged.runs]:
                self._delete_replaced(self._sync_state.runs.pop(run_key(trial)).run_id)

    def update_script(self, trial: Trial, run: MirroredRun, logged: Logged, is_live: bool) -> None:
        """Send what a trial's script has logged and, unless it `is_live`, its files."""
        copy = self._copies.pop(run.run_id, None)
        copy = copy or ScriptCopy(self._client, self.artifacts(run.run_id), run)
        record = self._record
        metrics = {name for epoch in list(trial.history) for name in epoch.metrics}
        metrics |= {f"best/{name}" for name in (*record.goal.metrics, "epoch")}
        # Until the script has ended, any of the sweep's metrics may yet come into the record.
        metrics |= {*(record.space.metrics if is_live else ()), _LAST_METRIC}
        copy.send(logged, metrics, entries.trial_params(record, trial), is_live)
        if is_live:
            self._copies[run.run_id] = copy

    def _send_results(self, trial: Trial, run: MirroredRun, state: str) -> None:
        metrics = [
            Metric(entries.legal_name(name), value, _milliseconds(epoch.ended), number)
            for number, epoch in enumerate(trial.history[run.epochs :], run.epochs + 1)
            for name, value in self._scores(trial, number).items()
        ]
        params = {}
        if run.run_id not in self._has_params:
            params = entries.trial_params(self._record, trial)
        tags = dict(self._tags(trial, state).items() - self._tags_sent[run.run_id].items())
        try:
            self._log(run.run_id, metrics, params, tags)
        except Exception as error:
            if not is_unavailable(error) and self.still_has(trial):
                # One bad value fails the whole batch, so each kind of value is tried alone.
                with suppress(Exception):
                    self._log(run.run_id, metrics, {}, {})
                with suppress(Exception):
                    self._log(run.run_id, [], params, {})
                with suppress(Exception):
                    self._log(run.run_id, [], {}, tags)
            raise
        self._has_params.add(run.run_id)
        run.epochs, run.state = trial.epochs, state

    def _log(
        self, run_id: str, metrics: list[Metric], params: dict[str, str], tags: dict[str, str]
    ) -> None:
        if len(tags) == 1 and not (metrics or params):
            # MLflow takes longer over a batch.
            self._client.set_tag(run_id, *next(iter(tags.items())), synchronous=True)
        else:
            self._client.log_batch(
                run_id,
                metrics,
                [Param(*item) for item in params.items()],
                [RunTag(*item) for item in tags.items()],
                synchronous=True,
            )
        self._tags_sent[run_id] |= tags

    def _set_status(self, run_id: str, status: str, seconds: float) -> None:
        """Set a run's status, and make its duration the `seconds` that it has worked.

        MLflow shows the end time less the start time. The true end would count the time that a
        trial or sweep was paused, and can lie before the moment when the mirror created the run.
        """
        if status == "RUNNING":
            self._client.update_run(run_id, status)
        else:
            ended = self._infos[run_id].start_time + _milliseconds(seconds)
            self._client.set_terminated(run_id, status, ended)

    def _state(self, trial: Trial) -> tuple[str, str]:
        """The state and the status that a trial's run should have."""
        state = self._record.state(trial)
        if state == "paused" and self._record.running and self._record.is_given_up(trial):
            # Sent now, this is no part of the wait at the sweep's end.
            state = "stopped"
        # Without a driver, a paused trial is not scheduled for anything.
        halted = state == "paused" and not self._record.running
        return state, "KILLED" if halted else entries.STATUSES[state]

    def _tags(self, trial: Trial, state: str) -> dict[str, str]:
        return entries.trial_tags(self._record, trial) | {"trocar.state": state}

    def _scores(self, trial: Trial, number: int) -> dict[str, float]:
        epoch = trial.history[number - 1]
        best = entries.best_scores(self._record, trial, number)
        return {
            **epoch.metrics,
            **{f"best/{name}": value for name, value in best.items()},
            _LAST_METRIC: epoch.seconds,
        }

    def _find(self) -> dict[str, Run]:
        """One run for each trial that has any. Deleted runs are restored, and duplicates go."""
        wanted = {run_key(trial) for trial in self._record.trials} | {"sweep"}
        runs = runs_of(self._client, self._record, [self._sync_state.experiment], ViewType.ALL)
        found: dict[str, Run] = {}
        for run in sorted(runs, key=lambda run: run.info.lifecycle_stage != "active"):
            key, run_id = run.data.tags["trocar.run"], run.info.run_id
            is_active = run.info.lifecycle_stage == "active"
            self._infos[run_id], self._tags_sent[run_id] = run.info, run.data.tags
            if key in wanted and key not in found:
                found[key] = run
                if not is_active:
                    self._client.restore_run(run_id)
            elif is_active:
                self._delete_replaced(run_id)
        return found

    def _read_progress(self, run: Run, known: MirroredRun | None) -> MirroredRun:
        """The sync state's entry for a run, with its epochs and status as MLflow has them."""
        run_id, tags = run.info.run_id, run.data.tags
        if tags.get("mlflow.parentRunId") != self._sync_state.parent:
            self._client.set_tag(run_id, "mlflow.parentRunId", self._sync_state.parent)
        if run.data.params:
            self._has_params.add(run_id)
        steps = (m.step for m in run.data.to_proto().metrics if m.key == _LAST_METRIC)
        known = known if known and known.run_id == run_id else MirroredRun(run_id)
        # The state's tag may have arrived without the rest of its batch.
        state = tags.get("trocar.state", "") if known.state else ""
        return replace(known, epochs=max(steps, default=0), state=state, status=run.info.status)

    def _create(self, name: str, key: str, tags: dict[str, str], trials: Iterable[Trial]) -> str:
        """Create a run that starts with the first epoch of these trials, or else now."""
        firsts = (epoch for trial in trials for epoch in trial.history[:1])
        started = min((epoch.ended - epoch.seconds for epoch in firsts), default=time.time())
        tags = entries.provenance(self._record) | tags | {"trocar.run": key}
        info = self._client.create_run(
            self._sync_state.experiment, _milliseconds(started), tags, name
        ).info
        self._infos[info.run_id], self._tags_sent[info.run_id] = info, tags
        # If the database was lost, the former run's files may hold the only copy of a checkpoint.
        if self._server.is_own and (former := self._former_ids.pop(key, None)):
            self._server.home.hand_over_artifacts(former, info.run_id)
        return str(info.run_id)

    def _delete_replaced(self, run_id: str) -> None:
        """Delete a run whose trial has another. If MLflow refuses, the next connection tries."""
        with suppress(MlflowException):
            self._client.set_terminated(run_id, "KILLED")
            self._client.delete_run(run_id)
            if (artifacts := self.artifacts(run_id)).folder and not self._record.header.keeps_all:
                artifacts.delete("" if self._record.space.metrics else FOLDER)

    def _open(self, trial: Trial, state: str) -> MirroredRun:
        """Create a trial's run, in place of any that holds epochs which were since retrained."""
        key, prefix = run_key(trial), f"{trial.number}-"
        for stale in [known for known in list(self._sync_state.runs) if known.startswith(prefix)]:
            self._delete_replaced(self._sync_state.runs.pop(stale).run_id)
        tags = {
            "mlflow.parentRunId": str(self._sync_state.parent),
            "trocar.trial": str(trial.number),
            "trocar.seed": str(trial.seed),
            pages.DESCRIPTION: pages.trial_description(self._sync_state.experiment),
            # That saves a transaction. But an error's text may be refused, and the run with it.
            **({} if trial.failure else self._tags(trial, state)),
        }
        run = MirroredRun(
            self._create(entries.run_name(trial), key, tags, [trial]), status="RUNNING"
        )
        self._sync_state.runs[key] = run
        return run


def _milliseconds(seconds: float) -> int:
    return int(seconds * 1000)
