"""Each assumption that trocar makes about MLflow's private parts."""

import os
import socket
import sqlite3
import sys
import threading
from contextlib import closing
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from mlflow import MlflowClient
from mlflow.exceptions import MlflowException

from tests.launch.tracking.mirrored import Mirrored, constant_model
from tests.programs import succeed
from trocar.tracking import internals
from trocar.tracking.database import sqlite_uri
from trocar_trainables.environment import environment

MLFLOW_FIRST = """
import os, sys, mlflow
from mlflow import environment_variables, telemetry
from mlflow.utils.providers import _fetch_remote_provider

def use_mlflow(address):
    telemetry.utils.CONFIG_URL = f"{address}/telemetry"
    environment_variables.MLFLOW_MODEL_CATALOG_URI.default = f"{address}/catalog"
    client = telemetry.get_telemetry_client()
    trocar.sync("toy", home=sys.argv[1])
    mlflow.autolog(disable=True)  # A pipeline may call it, and it does not read the variables.
    _fetch_remote_provider("any")
    if client:
        client.flush()

assert telemetry.get_telemetry_client()
import trocar
use_mlflow(f"{sys.argv[2]}/after-trocar")

del os.environ["MLFLOW_DISABLE_TELEMETRY"], os.environ["MLFLOW_MODEL_CATALOG_URI"]
telemetry.set_telemetry_client()
use_mlflow(f"{sys.argv[2]}/left-on")
"""


@pytest.fixture(scope="module")
def sweep(new_lab):
    """With a run and a registered model, so that every table that trocar fills has rows."""
    lab = new_lab()
    made = Mirrored(lab.home, 0.5)
    made.sync()
    made.promote(constant_model(lab.folder, "a"))
    return made


def connect(sweep):
    return closing(sqlite3.connect(sweep.home.database))


def test_a_migrated_database_has_the_newest_known_schema(sweep):
    with connect(sweep) as database:
        assert internals.schema_of(database) == internals.known_schemas()[0]
    with closing(sqlite3.connect(":memory:")) as empty:
        assert internals.schema_of(empty) is None


def test_only_the_known_columns_hold_the_homes_path(sweep):
    with connect(sweep) as database:
        columns = database.execute(
            "SELECT t.name, c.name FROM sqlite_master t, pragma_table_info(t.name) c "
            "WHERE t.type = 'table'"
        ).fetchall()
        query = 'SELECT 1 FROM "{}" WHERE instr("{}", ?)'
        path = [str(sweep.root)]
        holding = {c for c in columns if database.execute(query.format(*c), path).fetchall()}
        found = database.execute(internals.EXPERIMENT_LOCATIONS, ["elsewhere"]).fetchall()
    assert {("runs", "artifact_uri")} <= holding <= set(internals.LOCATION_COLUMNS) <= set(columns)
    assert ("toy", sweep.home.artifacts.as_uri(), 1) in found


def test_without_its_caches_mlflow_sees_a_replaced_database(sweep, tmp_path):
    file, run_id = tmp_path / "mlflow.db", sweep.run_id(0)
    file.write_bytes(sweep.home.database.read_bytes())
    client = MlflowClient(sqlite_uri(file))
    assert client.list_artifacts(run_id)
    assert client.search_registered_models()

    file.unlink()
    file.write_bytes(sweep.home.database.read_bytes())
    with closing(sqlite3.connect(file)) as database, database:
        database.execute("UPDATE runs SET artifact_uri = ?", [(tmp_path / "empty").as_uri()])
        database.execute("UPDATE registered_models SET description = 'replaced'")
    internals.drop_caches(sqlite_uri(file))
    assert not client.list_artifacts(run_id)
    assert client.get_registered_model("tool").description == "replaced"


def test_an_artifact_repository_stores_lists_and_deletes(sweep, tmp_path):
    (tmp_path / "note").write_text("four")
    repository = internals.artifact_repository((tmp_path / "store").as_uri(), sweep.server.uri)
    repository.log_artifact(str(tmp_path / "note"), "a")
    assert [(f.path, f.file_size) for f in repository.list_artifacts("a")] == [("a/note", 4)]
    repository.delete_artifacts("a")
    assert not repository.list_artifacts(None)


def test_the_client_reads_its_timeout_for_each_request():
    variables = {"MLFLOW_HTTP_REQUEST_MAX_RETRIES": "0", internals.TIMEOUT_VARIABLE: "1"}
    with socket.create_server(("127.0.0.1", 0)) as silent:
        client = MlflowClient(f"http://127.0.0.1:{silent.getsockname()[1]}")
        with environment(variables):
            with internals.transfer_timeout(5 * 10**6):
                assert os.environ[internals.TIMEOUT_VARIABLE] == "125"
            with pytest.raises(MlflowException, match=r"read timeout=1\)"):
                client.get_experiment("0")


def test_mlflow_asks_nothing_even_if_it_was_imported_before_trocar(sweep, tmp_path):
    """MLflow's outside addresses are replaced by a local one, so a failure sends nothing out."""
    asked = set()

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            asked.add(tuple(self.path.split("/")[1:3]))
            self.send_error(403)

    # Nothing else, as MLflow also stays quiet when it sees that it is in a test or in CI.
    variables = {"HOME": str(tmp_path), "PYTHONPATH": os.environ.get("PYTHONPATH", "")}
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        address = f"http://127.0.0.1:{server.server_port}"
        succeed(sys.executable, "-c", MLFLOW_FIRST, sweep.root, address, env=variables)
        server.shutdown()
    assert asked == {("left-on", "telemetry"), ("left-on", "catalog")}
