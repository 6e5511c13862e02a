"""Writing runs: through MLflow's client, or straight into the home's own database.

MLflow's database store builds an object for each value and commits six times for each trial, which
makes thousands of trials take minutes. The direct writer leaves the same rows in one transaction.
"""

import math
import sqlite3
import sys
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import NamedTuple

from mlflow import MlflowClient
from mlflow.entities import Metric, Param, RunTag
from mlflow.exceptions import MlflowException
from mlflow.utils.uri import append_to_uri_path

from trocar.tracking.database import connect
from trocar.tracking.server import Server, live_run

_LONGEST_PARAM = 6000
_POINT = "key, value, timestamp, step, is_nan, run_uuid"
_COLUMNS = {
    "runs": "run_uuid, name, start_time, artifact_uri, experiment_id, status, lifecycle_stage, "
    "user_id, source_type, source_name, entry_point_name, source_version, end_time, deleted_time",
    "metrics": _POINT,
    "latest_metrics": _POINT,
    "params": "key, value, run_uuid",
    "tags": "key, value, run_uuid",
}


class Point(NamedTuple):
    metric: str
    value: float
    timestamp: int
    """In milliseconds, as all of MLflow's times are."""
    step: int


class Writer:
    """Through the client, for any MLflow."""

    def __init__(self, client: MlflowClient, experiment: str) -> None:
        self._client, self._experiment = client, experiment

    @contextmanager
    def together(self) -> Iterator[None]:
        """Writes that may share a transaction. Those before an error are kept.

        The client must not write meanwhile, since it would wait for the transaction.
        """
        yield

    def is_live(self, run_id: str) -> bool:
        return live_run(self._client, run_id) is not None

    def create(self, name: str, started: int, tags: dict[str, str]) -> tuple[str, str]:
        """Returns the run's id and the URI of its artifacts."""
        info = self._client.create_run(self._experiment, started, tags, name).info
        return info.run_id, info.artifact_uri

    def log(
        self, run_id: str, points: Sequence[Point], params: dict[str, str], tags: dict[str, str]
    ) -> None:
        """The points are in the order of their steps."""
        self._client.log_batch(
            run_id,
            [Metric(*point) for point in points],
            [Param(*item) for item in params.items()],
            [RunTag(*item) for item in tags.items()],
            synchronous=True,
        )

    def delete_tag(self, run_id: str, key: str) -> None:
        with suppress(MlflowException):
            self._client.delete_tag(run_id, key)

    def set_status(self, run_id: str, status: str, ended: int | None = None) -> None:
        if ended is None:
            self._client.update_run(run_id, status)
        else:
            self._client.set_terminated(run_id, status, ended)


class DirectWriter(Writer):
    def __init__(self, client: MlflowClient, experiment: str, database: sqlite3.Connection) -> None:
        super().__init__(client, experiment)
        self._database = database
        self._location = client.get_experiment(experiment).artifact_location

    @contextmanager
    def together(self) -> Iterator[None]:
        if self._database.in_transaction:
            yield
            return
        self._database.execute("BEGIN IMMEDIATE")
        try:
            yield
        finally:
            # This rolls back if the commit fails, which lets go of the database's lock.
            with self._database:
                pass

    def is_live(self, run_id: str) -> bool:
        return self._is_active("runs", "run_uuid", run_id)

    def create(self, name: str, started: int, tags: dict[str, str]) -> tuple[str, str]:
        if not self._is_active("experiments", "experiment_id", self._experiment):
            raise MlflowException("The experiment has been deleted.")
        run_id = uuid.uuid4().hex
        uri = append_to_uri_path(self._location, run_id, "artifacts")
        fixed = "RUNNING", "active", "unknown", "UNKNOWN", "", "", "", None, None
        self._insert("runs", [(run_id, name, started, uri, self._experiment, *fixed)])
        self.log(run_id, [], {}, tags | {"mlflow.runName": name})
        return run_id, uri

    def log(
        self, run_id: str, points: Sequence[Point], params: dict[str, str], tags: dict[str, str]
    ) -> None:
        if not self.is_live(run_id):
            raise MlflowException("The run has been deleted.")
        rows = [
            (metric, _finite(value), timestamp, step, math.isnan(value), run_id)
            for metric, value, timestamp, step in points
        ]
        self._insert("metrics", rows)
        self._insert("latest_metrics", list({row[0]: row for row in rows}.values()))
        self._insert("params", [(k, v[:_LONGEST_PARAM], run_id) for k, v in params.items()])
        self._insert("tags", [(key, value, run_id) for key, value in tags.items()])

    def set_status(self, run_id: str, status: str, ended: int | None = None) -> None:
        self._database.execute(
            "UPDATE runs SET status = ?, end_time = coalesce(?, end_time) WHERE run_uuid = ?",
            (status, ended, run_id),
        )

    def delete_tag(self, run_id: str, key: str) -> None:
        self._database.execute("DELETE FROM tags WHERE run_uuid = ? AND key = ?", (run_id, key))

    def _insert(self, table: str, rows: Sequence[tuple[object, ...]]) -> None:
        marks = ", ".join("?" for _ in _COLUMNS[table].split(", "))
        self._database.executemany(
            f"REPLACE INTO {table} ({_COLUMNS[table]}) VALUES ({marks})", rows
        )

    def _is_active(self, table: str, column: str, value: str) -> bool:
        query = f"SELECT 1 FROM {table} WHERE {column} = ? AND lifecycle_stage = 'active'"
        return bool(self._database.execute(query, [value]).fetchall())


def writer_for(server: Server, client: MlflowClient, experiment: str) -> Writer:
    """The direct one only while the installed MLflow's tables have the columns that it knows."""
    if server.is_own:
        with connect(server.database) as database:
            query = "SELECT name FROM pragma_table_info(?)"
            is_known = all(
                {name for (name,) in database.execute(query, [table])} == set(columns.split(", "))
                for table, columns in _COLUMNS.items()
            )
        if is_known:
            connection = sqlite3.connect(server.database, timeout=60, isolation_level=None)
            return DirectWriter(client, experiment, connection)
    return Writer(client, experiment)


def _finite(value: float) -> float:
    """As MLflow stores it."""
    return 0 if math.isnan(value) else max(-sys.float_info.max, min(value, sys.float_info.max))
