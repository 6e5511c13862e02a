"""Copying a script's files, and what it logged, to its trial's run. What the record has wins."""

import re
from collections.abc import Callable, Collection, Iterator
from functools import partial
from pathlib import Path
from typing import Any

from mlflow import MlflowClient
from mlflow.entities import Metric, Param, RunTag

from trocar.tracking.artifacts import Artifacts
from trocar.tracking.logged import Logged
from trocar.tracking.mirror.checkpoint_copy import FOLDER
from trocar.tracking.mirror.sync_state import MirroredRun
from trocar.tracking.server import is_unavailable, live_run
from trocar_trainables.adapters.script import OUTPUT
from trocar_trainables.hashing import digest

CONFIG, TRACEBACK = "config.yaml", "traceback.txt"
SOURCE = "trocar.script_run"
"""A run's tag: the id of the first of the script's own runs that were copied to it."""
_OUR_TAGS = re.compile(r"trocar\.|mlflow\.(parentRunId|runName|source\.name|log-model\.history)$")
_ODD = re.compile(r"[\x00-\x1f\x7f#?\\\ud800-\udfff]|%(?=[0-9a-fA-F]{2})")
"""What MLflow's server cannot take in a file's name."""


class ScriptCopy:
    """Sends one run what it lacks. It tries all, raises the first refusal, and is then spent."""

    def __init__(self, client: MlflowClient, artifacts: Artifacts, run: MirroredRun) -> None:
        self._client, self._artifacts, self._run = client, artifacts, run
        self._sent: dict[str, set[tuple[int, int]]] = {}
        """The times and steps that MLflow has, by metric. It is slow to drop repeats itself."""
        self._refusals: list[Exception] = []

    def send(
        self, logged: Logged, metrics: Collection[str], params: Collection[str], is_live: bool
    ) -> None:
        """`metrics` and `params` name the record's. Files wait while the script `is_live`."""
        if logged.runs:
            present = self._client.get_run(self._run.run_id).data
            tags = {k: v for k, v in logged.texts("tags") if not _OUR_TAGS.match(k)}
            tags[SOURCE] = present.tags.get(SOURCE, logged.runs[0].name)
            self._log("tags", [[RunTag(*tag)] for tag in tags.items() - present.tags.items()])
            # MLflow cannot change a parameter, so the first value stays, once it is written.
            first = {k: v for k, v in reversed(logged.texts("params")) if v or not is_live}
            new = first.keys() - {*params, *present.params}
            self._log("params", [[Param(name, first[name])] for name in new])
            self._log("metrics", list(self._curves(logged, metrics)))
        if not is_live:
            self._store_files(logged)
        if self._refusals:
            raise self._refusals[0]

    def _curves(self, logged: Logged, ours: Collection[str]) -> Iterator[list[Metric]]:
        for name, points in logged.metrics().items():
            if name in ours:
                continue
            if name not in self._sent:
                history = self._client.get_metric_history(self._run.run_id, name)
                self._sent[name] = {(point.timestamp, point.step) for point in history}
            new = [point for point in points if point[1:] not in self._sent[name]]
            self._sent[name].update(point[1:] for point in new)
            yield [Metric(name, *point) for point in new]

    def _log(self, kind: str, groups: list[list[Any]]) -> None:
        def log(entries: list[Any]) -> None:
            batch: dict[str, Any] = {kind: entries}
            self._client.log_batch(self._run.run_id, **batch, synchronous=True)

        # One bad value fails the whole batch.
        if self._try(partial(log, [entry for group in groups for entry in group])):
            self._refusals += filter(None, (self._try(partial(log, group)) for group in groups))

    def _store_files(self, logged: Logged) -> None:
        files = {f"{OUTPUT}/{_legal_path(name)}": file for name, file in logged.output().items()}
        for name, file in logged.artifacts().items():
            clashes = name.split("/")[0] in (CONFIG, TRACEBACK, FOLDER, OUTPUT)
            files["logged/" * clashes + _legal_path(name)] = file
        sizes, steps = self._artifacts.sizes(), []
        # Where the trial's folder was removed by hand, the run has the only copy.
        if logged.workplace.local(OUTPUT).exists():
            gone = (name for name in sizes.keys() - files.keys() if name.startswith(f"{OUTPUT}/"))
            steps += [partial(self._artifacts.delete, name) for name in gone]
        stats = {name: file.stat() for name, file in files.items()}
        steps += [
            partial(self._artifacts.put, {name: files[name]})
            for name, stat in stats.items()
            if sizes.get(name) != stat.st_size or stat.st_ctime_ns > self._run.files_changed
        ]
        self._refusals += filter(None, map(self._try, steps))
        if not self._refusals:
            self._run.files_changed = max((stat.st_ctime_ns for stat in stats.values()), default=0)

    def _try(self, step: Callable[[], None]) -> Exception | None:
        """Returns a refusal. Raises if MLflow does not answer, or has lost the run."""
        try:
            step()
        except Exception as error:
            if is_unavailable(error) or not live_run(self._client, self._run.run_id):
                raise
            return error
        return None


def _legal_path(name: str) -> str:
    """Names that differed still differ, and a file keeps its extension."""
    legal = Path(_ODD.sub("_", name))
    return name if str(legal) == name else str(legal.with_stem(f"{legal.stem} {digest(name)[:4]}"))
