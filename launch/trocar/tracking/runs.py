"""Bringing MLflow's runs up to date with the record. Every step can be repeated safely."""

import time
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace

from mlflow.entities import Metric, Param, Run, RunTag
from mlflow.exceptions import MlflowException

from trocar.home import SweepFolder
from trocar.record.record import Record
from trocar.record.standings import winner
from trocar.record.trial import Trial
from trocar.tracking import entries
from trocar.tracking.ledger import Ledger, MirroredRun, run_key
from trocar.tracking.server import Server
from trocar_spaces.syntax import dump_yaml
from trocar_trainables import InputError


class Runs:
    """One connection's view. It starts by finding the runs that exist, so none is made twice."""

    def __init__(self, server: Server, record: Record, folder: SweepFolder, ledger: Ledger) -> None:
        self._client = server.client()
        self._record, self._folder, self._ledger = record, folder, ledger
        self._experiment = server.experiment(self._client, record.space.name)
        known = ledger.runs
        wanted = {run_key(trial) for trial in record.trials} | {"sweep"}
        found: dict[str, str] = {}
        for run in self._search():
            key = run.data.tags["trocar.run"]
            if key in wanted and key not in found:
                found[key] = run.info.run_id
            else:
                self._retire(run.info.run_id)
        ledger.parent = found.pop("sweep", None) or self._create(record.space.name, "sweep", {})
        ledger.runs = {
            key: known[key] if key in known and known[key].run_id == run_id else MirroredRun(run_id)
            for key, run_id in found.items()
        }

    def update_sweep(self) -> None:
        record, run_id = self._record, str(self._ledger.parent)
        ends = (trial.history[-1].ended for trial in record.trials if trial.history)
        ended = int(max(ends, default=time.time()) * 1000)
        metrics = []
        if not record.running and (best := winner(record)):
            scores = entries.best_scores(record, best)
            epochs = sum(trial.epochs for trial in record.trials)
            metrics = [Metric(entries.legal_name(k), v, ended, epochs) for k, v in scores.items()]
        self._log(run_id, metrics, {}, entries.provenance(record) | entries.sweep_tags(record))
        self._client.log_text(run_id, dump_yaml(record.header.space), "space.yaml")
        if record.running:
            self._client.update_run(run_id, "RUNNING")
        else:
            done = "FINISHED" if winner(record) else "FAILED"
            self._client.set_terminated(run_id, done if record.header.finished else "KILLED", ended)

    def is_current(self, trial: Trial) -> bool:
        run = self._ledger.runs.get(run_key(trial))
        return bool(
            run and (run.epochs, run.state, run.status) == (trial.epochs, *self._state(trial))
        )

    def update_trial(self, trial: Trial) -> None:
        # The state is read first: if it is final, so is the history read after it.
        state, status = self._state(trial)
        key = run_key(trial)
        trial = replace(trial, history=list(trial.history))
        history = trial.history
        run = self._ledger.runs.get(key) or self._open(trial, key)
        params = {} if run.state else self._describe(trial, run.run_id)
        tags = {"trocar.state": state}
        metrics = [
            Metric(entries.legal_name(name), value, int(epoch.ended * 1000), number)
            for number, epoch in enumerate(history[run.epochs :], run.epochs + 1)
            for name, value in self._scores(trial, number).items()
        ]
        if trial.failure:
            tags["trocar.error"] = trial.failure.cause
            text = trial.failure.traceback or trial.failure.cause
            self._client.log_text(run.run_id, text, "traceback.txt")
        elif run.status == "FAILED":
            # It is being tried again.
            with suppress(MlflowException):
                self._client.delete_tag(run.run_id, "trocar.error")
        self._log(run.run_id, metrics, params, tags)
        run.epochs = len(history)
        if state != "running" and trial.scored:
            self._upload_best(trial, run)
        if status in ("RUNNING", "SCHEDULED"):
            self._client.update_run(run.run_id, status)
        else:
            ended = history[-1].ended if history and not trial.failure else time.time()
            self._client.set_terminated(run.run_id, status, int(ended * 1000))
        run.state, run.status = state, status

    def _state(self, trial: Trial) -> tuple[str, str]:
        """Ours, and MLflow's. Without a driver, a paused trial is no longer waiting its turn."""
        state = self._record.state(trial)
        halted = state == "paused" and not self._record.running
        return state, "KILLED" if halted else entries.STATUSES[state]

    def _scores(self, trial: Trial, number: int) -> dict[str, float]:
        epoch = trial.history[number - 1]
        best = entries.best_scores(self._record, trial, number)
        return {**epoch.metrics, **best, "epoch_seconds": epoch.seconds}

    def _search(self) -> Iterable[Run]:
        # The id is ours and hexadecimal, so no text of the user's reaches the query.
        query = f"tags.`trocar.sweep_id` = '{self._record.header.id}'"
        runs: list[Run] = []
        token = None
        while True:
            page = self._client.search_runs(
                [self._experiment], query, order_by=["start_time"], page_token=token
            )
            runs += page
            if not (token := page.token):
                return runs

    def _create(self, name: str, key: str, tags: dict[str, str], start: float | None = None) -> str:
        tags = entries.provenance(self._record) | tags | {"trocar.run": key}
        started = int((start or time.time()) * 1000)
        return str(self._client.create_run(self._experiment, started, tags, name).info.run_id)

    def _retire(self, run_id: str) -> None:
        self._client.set_terminated(run_id, "KILLED")
        self._client.delete_run(run_id)

    def _open(self, trial: Trial, key: str) -> MirroredRun:
        for stale in [k for k in self._ledger.runs if k.startswith(f"{trial.number}-")]:
            self._retire(self._ledger.runs.pop(stale).run_id)
        tags = {
            "mlflow.parentRunId": str(self._ledger.parent),
            "trocar.trial": str(trial.number),
            "trocar.seed": str(trial.seed),
        }
        start = trial.history[0].ended - trial.history[0].seconds if trial.history else None
        run = MirroredRun(self._create(entries.run_name(trial), key, tags, start))
        self._ledger.runs[key] = run
        return run

    def _describe(self, trial: Trial, run_id: str) -> dict[str, str]:
        """Log a space that trains this trial again, and return its parameters."""
        space = self._record.space
        try:
            resolved = space.resolve(trial.params)
        except InputError:
            # Catching up from a machine that lacks the user's pipeline.
            resolved = trial.params
        config = {
            **space.model_dump(
                mode="json", include={"pipeline", "data", "objective", "constraints", "code"}
            ),
            "budget": {"epochs": space.budget.epochs},
            "search": {"seed": trial.seed},
            "params": resolved,
        }
        self._client.log_text(run_id, dump_yaml(config), "config.yaml")
        logged = self._client.get_run(run_id).data.params
        params = entries.trial_params(trial, resolved)
        return {key: value for key, value in params.items() if key not in logged}

    def _upload_best(self, trial: Trial, run: MirroredRun) -> None:
        epoch = trial.best_epoch(self._record.goal)
        if epoch == run.uploaded:
            return
        if best := self._record.checkpoints(self._folder, trial).at(epoch):
            self._client.log_artifacts(run.run_id, str(best.directory), "checkpoint")
            run.uploaded = epoch

    def _log(
        self, run_id: str, metrics: Sequence[Metric], params: dict[str, str], tags: dict[str, str]
    ) -> None:
        self._client.log_batch(
            run_id,
            metrics,
            [Param(*item) for item in params.items()],
            [RunTag(*item) for item in tags.items()],
            synchronous=True,
        )
