"""Secrets stay out of what is shown, stored or sent, and local traffic stays local."""

import json
import os
import socketserver
import sys
import threading
from contextlib import suppress

import pytest
import requests

import trocar
from tests.launch.cli.test_cli import invoke
from tests.launch.storage.test_home import AWKWARD
from tests.launch.tracking.mirrored import Mirrored
from tests.programs import free_ports, succeed
from trocar.text import redact


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("mysql://h/d?user=a&password=hunter2&ssl=1", "mysql://h/d?user=a&password=***&ssl=1"),
        ("postgresql://h?PassWord=p@ss/word fails", "postgresql://h?PassWord=*** fails"),
        ("url: /?X-Amz-Signature=1&api%5Fkey=2", "url: /?X-Amz-Signature=***&api%5Fkey=***"),
        ("mssql:///?odbc_connect=UID%3Da%3BPWD%3Db", "mssql:///?odbc_connect=***"),
        ("postgresql://me:hun/ter2@h:5432/d", "postgresql://h:5432/d"),
        ("postgresql://h/d?sslmode=require&sslkey=/k&passfile=/p", None),
        ("http://h:5000/a@b, http://[::1]:5000/a@b and models:/a@champion", None),
    ],
)
def test_only_the_secrets_of_a_uri_are_hidden(text, shown):
    assert redact(text) == (shown or text)


@pytest.mark.parametrize("query", ["password=hunter2", "a=1&TOKEN=hunter2", "Api_Key=my hunter2"])
def test_a_secret_in_the_query_is_neither_printed_nor_submitted(lab, query):
    address = f"http://127.0.0.1:{free_ports(1)[0]}"
    variables = {"MLFLOW_TRACKING_URI": f"{address}/?{query}", "TROCAR_HOME": str(lab.home)}
    for words in (["sweep", lab.file], ["rollback", "model"]):
        refusal = invoke(*words, env=variables, code=2)
        assert address in refusal
        assert "hunter2" not in refusal
    refusal = invoke("submit", lab.file, "--address", address, env=variables, code=2)
    assert "holds a password or token" in refusal


@pytest.mark.filterwarnings("ignore:Query string argument")
def test_a_secret_in_the_query_is_not_stored(lab, shared_ray, monkeypatch, capsys):
    database = (lab.home / "mlflow.db").rename(lab.folder / "other.db")
    uri = f"sqlite:///{database}?password=hunter2"
    monkeypatch.setenv("MLFLOW_TRACKING_URI", uri)
    lab.define(2, pipeline="awkward:Fetching", code=AWKWARD, params={"x": {"grid": [0, 1]}})
    assert "sig=***" in lab.sweep()["trials"][0]["error"]
    # As an earlier release stored it.
    mirror = lab.home / "sweeps/toy/mlflow.json"
    assert "hunter2" not in mirror.read_text()
    mirror.write_text(json.dumps(json.loads(mirror.read_text()) | {"server": uri}))
    trocar.report("toy", home=lab.home)

    lab.assert_mirrored()
    files = [database, *(path for path in lab.home.rglob("*") if path.is_file())]
    assert not [path for path in files if b"hunter2" in path.read_bytes()]
    assert "hunter2" not in str(capsys.readouterr())


@pytest.mark.parametrize("variable", ["MLFLOW_TRACKING_URI", "MLFLOW_REGISTRY_URI"])
@pytest.mark.parametrize("uri", ["databricks", "databricks://profile", "databricks-uc"])
def test_databricks_is_refused_by_name(lab, variable, uri):
    Mirrored(lab.home, 0.5, name="earlier").sync()
    variables = {variable: uri, "TROCAR_HOME": str(lab.home)}
    submit = ["submit", lab.file, "--address", f"http://127.0.0.1:{free_ports(1)[0]}"]
    for words in (["rollback", "model"], ["sweep", lab.file], ["sync", "earlier"], submit):
        (line,) = invoke(*words, env=variables, code=2).splitlines()
        assert f"{variable} is a databricks URI" in line
    assert "val/score" in invoke("status", "earlier", env=variables)
    assert "paused" in invoke("list", env=variables)


@pytest.fixture
def proxy(monkeypatch):
    """Set every proxy variable to a listener. Yields the first line of each request that it got."""
    asked = []

    class Handler(socketserver.StreamRequestHandler):
        def handle(self):
            asked.append(self.rfile.readline().decode(errors="replace").strip())

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        for name in ("http_proxy", "https_proxy", "all_proxy", "grpc_proxy"):
            for spelling in (name, name.upper()):
                monkeypatch.setenv(spelling, f"http://127.0.0.1:{server.server_address[1]}")
        for name in ("no_proxy", "NO_PROXY", "no_grpc_proxy"):
            monkeypatch.delenv(name, raising=False)
        yield asked
        server.shutdown()


def test_a_local_sweep_sends_nothing_to_a_proxy(lab, proxy):
    lab.define(trials=2)
    lab.run("sweep", lab.file)
    assert proxy == []


def test_onnx_runtime_keeps_no_telemetry_to_send(tmp_path):
    pytest.importorskip("onnxruntime")
    variables = {"HOME": str(tmp_path), "PATH": os.environ["PATH"]}
    succeed(sys.executable, "-c", "import trocar, onnxruntime", env=variables)
    assert not list(tmp_path.rglob("*"))


@pytest.mark.parametrize("host", ["127.0.0.1", "localhost", "127.0.0.2", "[::1]"])
def test_a_server_on_loopback_is_asked_directly(lab, proxy, host):
    variables = {"MLFLOW_TRACKING_URI": f"http://{host}:{free_ports(1)[0]}"}
    invoke("rollback", "model", "--home", lab.home, env=variables, code=2)
    assert proxy == []


def test_other_hosts_keep_the_proxy_and_the_users_exemptions(lab, proxy, monkeypatch):
    monkeypatch.setenv("NO_PROXY", "lab.invalid")
    Mirrored(lab.home, 0.5)

    def approve(size):
        for url, is_direct in (("http://lab.invalid", True), ("http://far.invalid", False)):
            assert requests.utils.should_bypass_proxies(url, None) == is_direct
        with suppress(requests.ConnectionError):
            requests.get("http://far.invalid/")

    trocar.delete("toy", home=lab.home, approve=approve)
    assert proxy == ["GET http://far.invalid/ HTTP/1.1"]
    assert (os.environ["NO_PROXY"], os.environ.get("no_proxy")) == ("lab.invalid", None)
