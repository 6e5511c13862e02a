"""What a script logs and writes reaches its trial's run, and no other MLflow."""

import shutil
import socket
from contextlib import nullcontext

import pytest
import yaml

import trocar
from tests.programs import mlflow_server
from trocar.storage.home import Home
from trocar.store.record import Record
from trocar.tracking.logged import Logged
from trocar.tracking.mirror.courier import Courier
from trocar.tracking.mirror.sender import Refusals, Sender
from trocar.tracking.mirror.sync_state import SyncState
from trocar.tracking.server import Server

HABITS = """
import argparse, os, pathlib, mlflow
from mlflow import MlflowClient, set_tracking_uri

with open(pathlib.Path(__file__).with_name("imports"), "a") as imports:
    imports.write("x")
LAB = os.environ["LAB"]
set_tracking_uri(LAB)
mlflow.set_registry_uri(LAB)
mlflow.set_experiment("ours")

def train(output, epochs, x, flag=True):
    os.environ["MLFLOW_TRACKING_URI"] = "sqlite:///mlflow.db"
    client = MlflowClient(LAB, LAB)
    client.create_registered_model("theirs")
    client.get_experiment_by_name("made by hand").experiment_id
    elsewhere = mlflow.create_experiment("new", artifact_location="mlruns")
    output = pathlib.Path(output)
    with mlflow.start_run(run_name="mine", experiment_id="42", tags={"team": "a"}):
        mlflow.log_params({"x": f"{x:.2e}", "depth": 3})
        mlflow.set_tags({"trocar.state": "mine", "mlflow.source.name": "mine"})
        with mlflow.start_run(nested=True, experiment_id=elsewhere):
            mlflow.log_params({"depth": 4, "fold": 1})
            mlflow.log_dict({"mine": 1}, "config.yaml")
            mlflow.log_text("text", "notes/a.txt")
        for name in ("epoch=1 é.ckpt", "a#1.txt", "a?1.txt", "%2e%2e.txt", "\\udcff\\n.txt"):
            (output / name).write_text("odd")
        (output / "inside").symlink_to("epoch=1 é.ckpt")
        (output / "outside").symlink_to(__file__)
        (output / "folder").symlink_to(pathlib.Path(__file__).parent)
        os.mkfifo(output / "pipe")
        for epoch in range(epochs):
            assert not (epoch and x == 1)
            (output / "last").write_text(str(epoch))
            mlflow.log_metric("loss", epoch / 2, step=10 * epoch, timestamp=7, synchronous=False)
            mlflow.log_metric("epoch_seconds", 99, step=99)
            mlflow.log_metric("score", x + epoch, step=epoch)
            # As log_model does with the metrics of its step.
            model = client.create_logged_model("0").model_id
            point = client.get_metric_history(mlflow.active_run().info.run_id, "score")[-1]
            again = mlflow.entities.Metric("score", point.value, point.timestamp, epoch, model)
            client.log_batch(point.run_id, [again])
            yield {"score": x + epoch}

if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--x", type=float)
    parser.add_argument("--output")
    list(train(epochs=3, **vars(parser.parse_args())))
"""
KINDS = {
    "command": {"command": "python habits.py --output {output}"},
    "function": {"pipeline": "habits:train"},
}


class Swept:
    def __init__(self, home):
        self.home = Home.at(home)
        self.store, self.server = self.home.sweep("toy"), Server(self.home)
        self.record, self.client = Record.read(self.store), self.server.client()

    def run(self, number):
        return self.client.get_run(SyncState.read(self.store).run_id(self.record.trials[number]))

    def artifacts(self, number):
        return self.server.artifacts(self.run(number).info.artifact_uri)

    def curve(self, number, name):
        points = self.client.get_metric_history(self.run(number).info.run_id, name)
        return sorted((point.step, point.value) for point in points)

    def assert_whole(self):
        for trial in self.record.trials:
            number, epochs, x = trial.number, trial.epochs, trial.params["x"]
            run, artifacts = self.run(number), self.artifacts(number)
            assert run.data.params.items() >= {"x": str(x), "depth": "3", "fold": "1"}.items()
            assert run.data.tags["team"] == "a"
            assert run.data.tags["trocar.state"] == self.record.state(trial)
            assert run.data.tags["mlflow.parentRunId"] == SyncState.read(self.store).parent
            assert run.info.run_name.startswith(f"{number:03d}")
            assert self.curve(number, "score") == [(n + 1, x + n) for n in range(epochs)]
            assert self.curve(number, "loss") == [(10 * n, n / 2) for n in range(epochs)]
            assert len(self.curve(number, "epoch_seconds")) == epochs
            assert artifacts.read("output/last") == str(epochs - 1).encode()
            assert artifacts.read("notes/a.txt") == b"text"
            assert yaml.safe_load(artifacts.read("logged/config.yaml")) == {"mine": 1}
            assert yaml.safe_load(artifacts.read("config.yaml"))["params"]["x"] == x
            odd = artifacts.sizes("output").keys() - {"output/last"}
            assert [artifacts.read(name) for name in odd] == [b"odd"] * 6
            assert odd > {"output/inside", "output/epoch=1 é.ckpt"}


@pytest.fixture(scope="module", params=KINDS)
def swept(request, new_lab):
    """Of four trials, which end in three ways. The script's own MLflow only listens."""
    lab = new_lab()
    lab.home = lab.home.rename(lab.folder / "a home")
    (lab.folder / "habits.py").write_text(HABITS)
    search = {"sampler": "random", "first_rung": 1, "start": [{"x": x} for x in (0.9, 0.2, 0.1, 1)]}
    space = {
        "metrics": {"score": "max"},
        "budget": {"trials": 4, "epochs": 3},
        "resources": {"concurrency": 1},
        "search": search,
        "params": {"x": {"uniform": [0, 1]}},
    }
    lab.file.write_text(yaml.safe_dump(space | KINDS[request.param]))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        lab.env = {"LAB": f"http://127.0.0.1:{listener.getsockname()[1]}"}
        lab.printed = lab.run("sweep", lab.file, env=lab.env)
        listener.setblocking(False)
        with pytest.raises(BlockingIOError):
            listener.accept()
    return lab


@pytest.fixture
def moved(swept, tmp_path):
    return shutil.copytree(
        swept.home, tmp_path / "moved", symlinks=True, ignore=shutil.ignore_patterns("pipe")
    )


def test_all_lands_in_the_trials_run_and_nowhere_else(swept):
    found = Swept(swept.home)
    states = [found.record.state(trial) for trial in found.record.trials]
    assert states == ["completed", "completed", "stopped", "failed"]
    assert found.record.trials[0].epochs == 3
    found.assert_whole()
    copy = found.artifacts(1).folder / "output/last"
    assert copy.samefile(found.store.trial(1).local("output/last"))
    assert found.client.get_metric_history(found.run(0).info.run_id, "loss")[0].timestamp == 7
    assert not {"mlflow.db", "mlruns"} & {path.name for path in swept.folder.iterdir()}
    assert not found.client.search_registered_models()
    assert "MLflow" not in swept.printed.replace("Bringing MLflow", "")
    assert "promote" not in swept.printed


def test_a_runs_config_trains_it_again(swept, tmp_path):
    config = shutil.copy(Swept(swept.home).artifacts(2).folder / "config.yaml", tmp_path)
    assert "Best: score 2.1" in swept.run("train", config, env=swept.env)


def test_runs_are_rebuilt_in_a_moved_home_from_a_half_written_store(new_lab, moved):
    shutil.copy(new_lab().home / "mlflow.db", moved)
    shutil.rmtree(moved / "artifacts")
    run = Logged(Home.at(moved).sweep("toy").trial(0)).runs[0]
    (run.parent / ("0" * 32) / "params").mkdir(parents=True)
    (run.parent / ("0" * 32) / "meta.yaml").write_text("start_time: [")
    with (run / "metrics/loss").open("a") as file:
        file.write("8 0.5 10\n\0\0\n9 0.7 3")
    for _ in range(2):
        (moved / "sweeps/toy/mlflow.json").unlink()
        trocar.sync("toy", home=moved)
        Swept(moved).assert_whole()
    assert not trocar.status("toy", home=moved)["mlflow_is_behind"]


def test_no_command_imports_the_script(swept, moved):
    before = (swept.folder / "imports").read_text()
    record = Record.read(Home.at(moved).sweep("toy"))
    record.add_trial({"x": 0.5}, 1)
    trocar.status("toy", home=moved)
    trocar.report("toy", home=moved)
    assert trocar.clean("toy", home=moved) == {}
    assert Swept(moved).artifacts(2).read("output/last") == b"0"
    with pytest.raises(trocar.InputError, match=r"no MLflow model.*log_model.*trials/0000"):
        trocar.promote("toy", "model", home=moved)
    assert trocar.delete("toy", home=moved)
    assert not [*moved.glob("artifacts/**/last"), *moved.glob("sweeps/**/last")]
    assert (swept.folder / "imports").read_text() == before


@pytest.mark.parametrize("swept", ["function"], indirect=True)
def test_files_wait_for_the_scripts_end_and_a_new_attempt_gets_a_new_run(moved):
    trocar.sync("toy", home=moved)
    found = Swept(moved)
    stored, first = found.store.trial(2), found.run(2).info.run_id
    record = Record.read(found.store)
    trial, record.running = record.trials[2], True
    record.note(trial, is_busy=True)
    stored.local("output/last").rename(stored.local("output/late"))
    state = SyncState.read(found.store)
    Sender(
        Server(found.store.home), record, found.store, state, Refusals(print), Courier(record.flush)
    ).send(True, nullcontext)
    state.write(found.store)
    assert "output/late" not in found.artifacts(2).sizes()
    record.note(trial, is_busy=False)
    trocar.sync("toy", home=moved)
    assert found.artifacts(2).sizes().keys() & {"output/last", "output/late"} == {"output/late"}
    stored.local("output/late").rename(stored.local("output/last"))

    for run in Logged(stored).runs:
        for file in run.glob("metrics/loss"):
            file.write_text("8 0.0 0\n")
        run.rename(run.with_name(run.name[::-1]))
    record.note(trial, legs=trial.legs + 1)
    trocar.sync("toy", home=moved)
    found.assert_whole()
    assert found.client.get_run(first).info.lifecycle_stage == "deleted"


@pytest.mark.parametrize("swept", ["function"], indirect=True)
def test_a_refused_item_holds_up_no_other(new_lab, moved, caplog):
    shutil.copy(new_lab().home / "mlflow.db", moved)
    run = Logged(Home.at(moved).sweep("toy").trial(0)).runs[0]
    for kind in ("params", "tags", "metrics"):
        (run / kind / "bad!").write_text("1 1 1\n")
    trocar.sync("toy", home=moved)
    Swept(moved).assert_whole()
    assert trocar.status("toy", home=moved)["mlflow_is_behind"]
    assert "did not take the script's logs and files of trial 0" in caplog.text


@pytest.mark.slow
@pytest.mark.parametrize("swept", ["function"], indirect=True)
def test_a_server_gets_the_same(new_lab, moved, tmp_path, monkeypatch):
    with mlflow_server(new_lab().home / "mlflow.db", tmp_path) as uri:
        monkeypatch.setenv("MLFLOW_TRACKING_URI", uri)
        (moved / "sweeps/toy/mlflow.json").unlink()
        trocar.sync("toy", home=moved)
        Swept(moved).assert_whole()
        assert trocar.delete("toy", home=moved)
    assert not [path for path in (tmp_path / "store").rglob("*") if path.is_file()]
