"""Two people, each with a home and an account, on the server of infra/mlflow."""

import shutil
import threading
import time
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
import requests

import trocar
from tests.launch.tracking.mirrored import Mirrored, constant_model
from trocar.store.retention import LEADERS
from trocar.tracking import internals
from trocar.tracking.housekeeping import list_models, mirrored_checkpoints, remove_sweep
from trocar_trainables.support.environment import environment

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def logins(mlflow):
    server = {"MLFLOW_TRACKING_URI": mlflow.uri}
    return [server | mlflow.add_account(name) for name in ("ada", "ben")]


def experiment(sweep):
    return sweep.client.get_experiment(sweep.run(0).info.experiment_id).name


def test_two_people_share_the_names_of_a_sweep_and_a_model(logins, tmp_path):
    ada, ben = logins
    hers, his = Mirrored(tmp_path / "ada", 0.1), Mirrored(tmp_path / "ben", 0.2)
    with environment(ada):
        assert hers.sync() == []
        hers.promote_as_first_release(constant_model(tmp_path, "a"), "champion")
    with environment(ben):
        (said,) = his.sync()
        assert "Version 1 of tool is now also version 2" in said
        assert experiment(his) == "toy (ben)"
        # Each of these has to delete a checkpoint.
        his.train(0, 0.3, file="other")
        assert his.sync() == []
        assert his.files(0) == {"checkpoint.json", "state/other", "pictures/2.png"}
        for _ in range(LEADERS):
            his.add(0.9)
        assert his.sync() == []
        assert his.files(0) == {"pictures/2.png"}
        his.assert_whole()

        version = his.promote(constant_model(tmp_path, "b"))
        assert his.answer() == "b"
        assert trocar.rollback("tool", home=his.home.root) == 2
        with his.registry() as registry:
            registry.set_challenger(version)
            registry.replace_champion(version, registry.champion("tool"))
        with pytest.raises(Exception, match="Permission denied"):
            his.client.delete_registered_model("tool")
        remove_sweep(his.home, his.record)
    with environment(ada):
        assert experiment(hers) == "toy"
        hers.delete_experiment()
        assert (hers.answer(), hers.answer("models:/tool/2")) == ("b", "a")
        assert {row.name: row.champion for row in list_models(hers.home)}["tool"] == 3
    with environment(ben):
        shutil.rmtree(his.folder.root)
        again = Mirrored(his.home.root, 0.4)
        assert again.sync() == []
        again.assert_whole()
    with environment(ada):
        assert hers.sync() == []
        hers.assert_whole()
        assert mirrored_checkpoints(hers.home, hers.record) == {0: 1}


@contextmanager
def proxy(upstream, limits):
    """It refuses a body above `limits["size"]`, and takes `limits["delay"]` over any weights."""

    class Handler(BaseHTTPRequestHandler):
        def forward(self):
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            status, content = 413, b"<h1>Request Entity Too Large</h1>"
            if len(body) <= limits["size"]:
                if self.path.endswith("/weights"):
                    time.sleep(limits["delay"])
                url, headers = upstream + self.path, dict(self.headers)
                answer = requests.request(self.command, url, data=body, headers=headers)
                status, content = answer.status_code, answer.content
            self.send_response(status)
            self.send_header("Content-Length", str(len(content)))
            self.end_headers()
            self.wfile.write(content)

        do_GET = do_POST = do_PUT = do_PATCH = do_DELETE = forward  # noqa: N815

        def log_message(self, *words):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def test_refused_and_slow_uploads_hold_up_nothing(mlflow, logins, tmp_path):
    sweep, limits = Mirrored(tmp_path / "home", name="large"), {"size": 50_000, "delay": 0}
    for size in (100_000, 100, 100_000):
        sweep.add(0.5, size=size)
    with proxy(mlflow.uri, limits) as uri, environment(logins[0] | {"MLFLOW_TRACKING_URI": uri}):
        refusal, behind = sweep.sync()
        assert "did not take the checkpoint of trial 0: it is larger than" in refusal
        assert "MLflow is behind" in behind
        sweep.assert_whole()
        assert mirrored_checkpoints(sweep.home, sweep.record) == {1: 1}
        assert sweep.files(0) == {"pictures/1.png"}

        limits |= {"size": 10**6, "delay": 6}
        with environment({internals.TIMEOUT_VARIABLE: "5"}):
            assert sweep.sync() == []
            with sweep.registry() as registry:
                folder = registry.download(f"runs:/{sweep.run_id(0)}/checkpoint", tmp_path / "got")
        assert (folder / "state/weights").stat().st_size == 100_000
        assert mirrored_checkpoints(sweep.home, sweep.record) == {0: 1, 1: 1, 2: 1}
        assert not sweep.is_behind
    with environment(logins[0] | {"MLFLOW_TRACKING_URI": uri}):
        assert mirrored_checkpoints(sweep.home, sweep.record) == {}
