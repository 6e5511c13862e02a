"""Commands on a laptop, which has an MLflow server and not the sweep's home."""

import re
import shutil

import mlflow.pyfunc
import pytest
from mlflow import MlflowClient

import trocar
from tests.launch.cli.test_cli import heavy_imports, invoke
from tests.launch.tracking.mirrored import Mirrored, constant_model
from tests.programs import REPOSITORY, free_ports, mlflow_server, wait_until
from trocar import InputError
from trocar.commands import sweep as sweep_command
from trocar.promotion import promoter
from trocar.tracking.mirror import record_copy, sender
from trocar.tracking.mirror.thread import mirroring
from trocar_trainables.runtime.failures import Failure

pytestmark = pytest.mark.slow

WITH_DATA = """
from trocar_trainables import DataSummary

class WithData(Phase):
    @classmethod
    def inspect(cls, data, cache):
        return DataSummary(Path(data["root"], "labels").read_text())

    def illustrate(self, directory):
        (directory / "notes.csv").write_text("seen\\na patient's frame")
"""
SCRIPT = """
import mlflow

def train(x, model):
    mlflow.log_artifacts(model, "model")
    return {"score": x}
"""


@pytest.fixture(scope="module")
def server(new_lab):
    lab = new_lab()
    with mlflow_server(lab.home / "mlflow.db", lab.folder) as lab.uri:
        yield lab


@pytest.fixture(autouse=True)
def laptop(server, tmp_path, monkeypatch):
    """Its `TROCAR_HOME` is the cluster's, and no command may create that, or any other home."""
    (folder := tmp_path / "laptop").mkdir()
    monkeypatch.chdir(folder)
    monkeypatch.setenv("MLFLOW_TRACKING_URI", server.uri)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv("TROCAR_HOME", str(folder / "cluster/home"))
    monkeypatch.setattr(promoter, "check_loading", lambda model: None)
    yield
    assert not list(folder.iterdir())
    assert not list(tmp_path.glob("cache/**/sweeps"))


def runs(server, name):
    client = MlflowClient(server.uri)
    found = client.search_runs([client.get_experiment_by_name(name).experiment_id])
    return {run.info.run_id: (run.info.status, run.data.tags) for run in found}


def rows(name):
    return [row for row in trocar.list()["sweeps"] if row["name"].split("@")[0] == name]


def test_status_list_report_and_promote(server, lab, monkeypatch):
    code, data = (
        shutil.copytree(REPOSITORY / "examples/phase", lab.folder / "code"),
        lab.folder / "d",
    )
    (code / "with_data.py").write_text((code / "phase.py").read_text() + WITH_DATA)
    data.mkdir()
    (data / "labels").write_text("as swept")
    monkeypatch.setattr(sweep_command, "needs_ray", lambda space: False)
    keys = ["pipeline=with_data:WithData", f"data.root={data}", "confirm={folds: 2, finalists: 1}"]
    status = trocar.sweep(
        code / "space.yaml", [*keys, "budget={trials: 2, epochs: 2}"], home=lab.home
    )
    (listed,), before = trocar.list(home=lab.home)["sweeps"], runs(server, "phase")
    shutil.rmtree(lab.home)
    copy = data.rename(lab.folder / "copy")

    assert trocar.status("phase") == status
    assert "is read from MLflow" in invoke("status", "phase", env={"TROCAR_HOME": None})
    assert rows("phase") == [listed | {"size": None}]
    assert "These are in MLflow at" in invoke("list")
    assert "a patient&#39;s frame" in trocar.report("phase").read_text()
    assert len(MlflowClient(server.uri).list_artifacts(status["run_id"], "report")) == 3

    promote = ["promote", "phase", "--name", "phases"]
    assert "Give a copy with --data PATH" in invoke(*promote, code=2)
    assert "does not exist" in invoke(*promote, "--data", data, code=2)
    (code / "labels").write_text("other")
    assert "differs from the data" in invoke(*promote, "--data", code, code=2)
    assert "Version 1 is the champion" in invoke(*promote, "--data", copy)
    assert trocar.promote("phase", "phases", data=copy, refit=True).version == 2
    assert [model["sweep"] for model in trocar.list()["models"]].count("phase") == 1
    assert runs(server, "phase") == before


def test_a_scripts_model_is_promoted_from_its_run(lab):
    (lab.folder / "logging_model.py").write_text(SCRIPT)
    params = {"x": {"grid": [1]}, "model": str(constant_model(lab.folder, "theirs"))}
    keys = {"pipeline": "logging_model:train", "data": {}, "metrics": {"score": "max"}}
    lab.define(1, 1, params, name="script", **keys)
    lab.sweep()
    shutil.rmtree(lab.folder)
    assert trocar.promote("script", "scripted").is_champion
    assert mlflow.pyfunc.load_model("models:/scripted@champion").predict([0]) == "theirs"


def test_a_running_sweep_is_followed_and_left_alone(server, lab, monkeypatch):
    def epochs():
        return [trial["epochs"] for trial in trocar.status("running")["trials"]]

    monkeypatch.setattr(sender, "RECORD_SECONDS", 0)
    monkeypatch.setattr(sender, "BACKLOG", 1)
    sweep = Mirrored(lab.home, 0.1, 0.2, name="running")
    sweep.record.running = True
    with mirroring(sweep.record, sweep.folder):
        wait_until(lambda: [row for row in rows("running") if row["state"] == "running"])
        sweep.train(0, 0.3)
        wait_until(lambda: epochs() == [2, 1])
        trocar.report("running")
        assert trocar.status("running")["state"] == "running"
        assert not [run for run in runs(server, "running").values() if run[0] == "KILLED"]
        sweep.record.set_failure(sweep.record.trials[1], Failure("error", "no good", "a traceback"))
    sweep.assert_whole()
    assert sweep.files(0) == {"checkpoint.json", "state/weights", "pictures/2.png"}
    assert (status := trocar.status("running"))["state"] == "paused"
    assert mlflow.artifacts.load_text(status["trials"][1]["traceback"]) == "a traceback"


def test_no_sweep_is_preferred_but_the_homes_own(server, tmp_path):
    sweeps = [Mirrored(tmp_path / str(score), score, name="twin") for score in (0.1, 0.2)]
    for sweep in sweeps:
        sweep.sync()
    names = re.findall(r"twin@\w+", invoke("status", "twin", code=2))
    assert sorted(names) == [row["name"] for row in rows("twin")]
    assert {trocar.status(name)["best"]["value"] for name in names} == {0.1, 0.2}
    assert trocar.report(*names).exists()
    assert not list(server.folder.rglob("comparisons"))
    assert trocar.status("twin", home=sweeps[0].root)["best"]["value"] == 0.1
    assert "mlflow" not in heavy_imports("status", "twin", "--home", sweeps[0].root)
    assert "did you mean 'twin'" in invoke("status", "twim", code=2)

    copies = f"store/*/*/artifacts/{record_copy.FILE}"
    before = len(list(server.folder.glob(copies)))
    sweeps[0].delete()
    assert len(list(server.folder.glob(copies))) == before - 1
    assert trocar.status("twin")["best"]["value"] == 0.2


def test_a_home_that_was_moved_away_from_leaves_the_servers_runs_alone(server, tmp_path):
    (old := Mirrored(tmp_path / "old", 0.1, name="moved")).sync()
    trocar.move(old.root, tmp_path / "new")
    (new := Mirrored(tmp_path / "new", 0.2, name="moved")).record.update(seconds=20)
    new.sync()
    assert "a later state of this sweep" in old.sync()[0]
    old.delete()
    new.assert_whole()
    assert trocar.status("moved")["best"]["value"] == 0.2


def test_a_forgotten_server_is_not_passed_over_in_silence(server, lab, monkeypatch):
    (lab.folder / "logging_model.py").write_text(SCRIPT)
    params = {"x": {"uniform": [0, 1]}, "model": str(constant_model(lab.folder, "theirs"))}
    keys = {"pipeline": "logging_model:train", "data": {}, "metrics": {"score": "max"}}
    lab.define(1, 1, params, name="forgotten", **keys)
    lab.sweep()
    home, unset = ["--home", lab.home], {"MLFLOW_TRACKING_URI": None}
    assert f"{server.uri} gets no more" in lab.run(
        "sweep", lab.file, "budget.trials=2", env={"MLFLOW_TRACKING_URI": ""}
    )
    assert server.uri in invoke("promote", "forgotten", "--name", "m", *home, env=unset, code=2)
    invoke("sync", "forgotten", *home)
    assert len(trocar.status("forgotten")["trials"]) == 2


def test_sync_adds_the_copy_that_an_earlier_release_left_out(lab):
    sweep = Mirrored(lab.home, 0.1, name="earlier")
    sweep.sync()
    parent = sweep.client.get_run(lab.status("earlier")["run_id"]).info
    sweep.client.delete_tag(parent.run_id, record_copy.TAG)
    sweep.server.artifacts(parent.artifact_uri).delete(record_copy.FILE)
    with pytest.raises(InputError, match="Run `trocar sync` on it where its home is mounted"):
        trocar.status("earlier")
    assert "trocar sync" in rows("earlier")[0]["error"]
    sweep.sync()
    assert trocar.status("earlier") == lab.status("earlier")


@pytest.mark.parametrize("words", [["status", "toy"], ["list"]])
def test_a_server_that_is_down_is_one_line(words):
    uri = f"http://127.0.0.1:{free_ports(1)[0]}"
    (line,) = invoke(*words, env={"MLFLOW_TRACKING_URI": uri}, code=2).splitlines()
    assert "nothing listens there" in line
