"""Two people, each with a home and an account, on the server of infra/mlflow."""

import re
import threading
import time
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import boto3
import pytest
import requests

import trocar
from tests.infra.compose import SECRETS
from tests.launch.cli.test_cli import invoke
from tests.launch.tracking.mirrored import Mirrored, constant_model
from tests.programs import INFRA, REPOSITORY, program, succeed
from trocar.analysis.retention import LEADERS
from trocar.tracking import internals
from trocar.tracking.housekeeping import mirrored_checkpoints
from trocar.tracking.inventory import list_models
from trocar_trainables.environment import environment

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def logins(mlflow):
    server = {"MLFLOW_TRACKING_URI": mlflow.uri}
    return [server | mlflow.add_account(name) for name in ("ada", "ben")]


def experiment(sweep):
    return sweep.client.get_experiment(sweep.run(0).info.experiment_id).name


def share(owner, **changes):
    """Run the README's command, which lets ben edit `my-model`, with these words replaced."""
    (command,) = re.findall(r"```sh\n(curl.*?)```", (INFRA / "mlflow/README.md").read_text(), re.S)
    for old, new in changes.items():
        command = command.replace(old, new)
    # It would ask for the password.
    command = command.replace('_USERNAME"', '_USERNAME:$MLFLOW_TRACKING_PASSWORD"')
    succeed("sh", "-c", command.replace("curl", program("curl")), env=owner)


def stored(mlflow):
    """The keys of all files in the server's bucket."""
    login = {"aws_access_key_id": "mlflow", "aws_secret_access_key": SECRETS["S3_SECRET_KEY"]}
    s3 = boto3.client("s3", endpoint_url=mlflow.s3, region_name="us-east-1", **login)
    return {item["Key"] for item in s3.list_objects_v2(Bucket="mlflow").get("Contents", [])}


def test_two_people_share_the_names_of_a_sweep_and_a_model(logins, tmp_path):
    ada, ben = logins
    hers, his = Mirrored(tmp_path / "ada", 0.1), Mirrored(tmp_path / "ben", 0.2)
    with environment(ada):
        assert hers.sync() == []
        hers.promote_as_first_release(constant_model(tmp_path, "a"), "champion")
    share(ada, **{"my-model": "tool"})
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
        assert trocar.rollback("tool", home=his.root) == 2
        with his.registry() as registry:
            registry.set_challenger(version)
            registry.replace_champion(version, registry.champion("tool"))
        with pytest.raises(Exception, match="Permission denied"):
            his.client.delete_registered_model("tool")
        his.delete()
    with environment(ada):
        assert experiment(hers) == "toy"
        hers.delete_experiment()
        assert (hers.answer(), hers.answer("models:/tool/2")) == ("b", "a")
        assert {row.name: row.champion for row in list_models(hers.home)}["tool"] == 3
    with environment(ben):
        again = Mirrored(his.root, 0.4)
        assert again.sync() == []
        again.assert_whole()
    with environment(ada):
        assert hers.sync() == []
        hers.assert_whole()
        assert mirrored_checkpoints(hers.home, hers.record) == {0: 1}


def test_an_account_changes_anothers_model_only_once_it_is_shared(logins, tmp_path):
    (ada, ben), home = logins, ["--home", tmp_path]
    space = [
        REPOSITORY / "examples/phase/space.yaml",
        "budget={trials: 2, epochs: 1}",
        "confirm=null",
    ]
    with environment(ada):
        hers = Mirrored(tmp_path / "ada", 0.1, name="phase")
        hers.sync()
        for answer in "ab":
            hers.promote(constant_model(tmp_path, answer), "my-model")
    with environment(ben):
        assert "MLflow" not in invoke("sweep", *space, *home)
        (line,) = invoke("rollback", "my-model", *home, code=2).splitlines()
        assert "the model 'my-model' belongs to another account" in line
        refused = invoke("promote", "phase", "--name", "my-model", "--force", *home, code=2)
        assert refused.splitlines()[-1] == line
        assert hers.answer("models:/my-model@champion") == "b"
        assert "is the champion of his" in invoke("promote", "phase", "--name", "his", *home)
        share(ada)
        assert trocar.rollback("my-model", home=tmp_path) == 1


def test_delete_removes_a_sweeps_files_from_the_server_or_fails(mlflow, logins, tmp_path):
    ada, ben = logins
    with environment(ada):
        other = Mirrored(tmp_path, 0.3, name="o" * 60)
        other.sync()
        before = stored(mlflow)
        sweep = Mirrored(tmp_path, 0.1, 0.2, name="patients" * 3)
        sweep.sync()
        version = sweep.promote(constant_model(tmp_path, "a"), "kept")
        with sweep.registry() as registry:
            registry.upload("unfinished", tmp_path / "a", sweep.name, sweep.run_id(1), {})
        for names in ([sweep.name], [other.name, sweep.name]):
            trocar.report(*names, home=tmp_path)
        sweep.client.delete_run(sweep.run_id(1))
    everything, delete = stored(mlflow), ["delete", sweep.name, "--yes", "--home", tmp_path]
    assert sum(key.endswith(("1.png", "report.html")) for key in everything - before) == 5

    assert f"pictures are still in {mlflow.uri}" in invoke(*delete, code=1)
    with environment(ben):
        assert "may not change what another made" in invoke(*delete, code=1)
    assert stored(mlflow) == everything
    with environment(ada):
        assert "Deleted" in invoke(*delete)
        assert sweep.answer("models:/kept@champion") == "a"
    model = version.source.removeprefix("models:/")
    assert {key for key in stored(mlflow) if model not in key} == before
    assert not list(tmp_path.glob("reports/*"))

    with environment(ada):
        experiment_id = other.run(0).info.experiment_id
    with environment(ben):
        other.add(0.4)
        refusal, behind = other.sync()
        assert "may not change what another made" in refusal
        assert "MLflow is behind" in behind
        assert other.promote(tmp_path / "a", "from-her-sweep").number == 1
        share(
            ada, **{"registered_model": "experiment", "my-model": experiment_id, "EDIT": "MANAGE"}
        )
        assert other.sync() == []
        other.delete()
    assert not [key for key in stored(mlflow) if key.startswith(f"{experiment_id}/")]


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
