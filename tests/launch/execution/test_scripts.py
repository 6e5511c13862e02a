"""Pipelines that were ported from training scripts."""

import os
import sys

import pytest

import trocar
from trocar import InputError
from trocar.execution.preflight import inspect_data
from trocar.storage.home import Home
from trocar_spaces import load_space

SCRIPT = """
import argparse
import numpy as np
from pydantic import BaseModel

parser = argparse.ArgumentParser()
parser.add_argument("--rate", default=0.25)
{top}

class Ported:
    class Params(BaseModel):
        x: float = 0

    metrics = {{"score": "max"}}

    def __init__(self, params, context): ...
    def save(self, directory): ...
    def load(self, directory): ...

    def step(self):
        {step}
"""


@pytest.fixture
def port(lab, monkeypatch):
    monkeypatch.chdir(lab.folder)

    def write(step, top=""):
        module = f"ported_{lab.folder.name}"
        (lab.folder / f"{module}.py").write_text(SCRIPT.format(step=step, top=top))
        lab.define(1, 1, pipeline=f"{module}:Ported", data={})

    return write


def test_values_that_are_no_numbers_are_left_out(lab, port, capsys):
    others = '"lr": None, "phase": "warm-up", "by_class": np.ones(3), 7: np.ones((1, 1))'
    port(f'return {{"score": np.float32(0.5), {others}}}')
    assert trocar.train(lab.file, home=lab.home)["history"] == [{"score": 0.5, "7": 1}]
    assert "'by_class' is not recorded" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("step", "top", "message"),
    [
        ('return {"score": None}', "", "None as 'score'"),
        ('return {"score": np.ones(2)}', "", "ndarray as 'score'"),
        ("return 0.5", "", "Return a dict"),
        ("pass", 'parser.add_argument("folder"); parser.parse_args()', "exits as it is imported"),
        ('import mlflow; mlflow.log_metric("a", 1)', "", "calls MLflow itself"),
        ("pass", 'import mlflow; mlflow.set_experiment("mine")', "calls MLflow itself"),
    ],
)
def test_habits_that_cannot_work_are_refused_by_name(lab, port, step, top, message):
    port(step, top)
    with pytest.raises(InputError, match=message):
        trocar.train(lab.file, home=lab.home)
    assert not list(lab.folder.glob("ml*"))
    assert "MLFLOW_TRACKING_URI" not in os.environ


def test_a_scripts_own_tracking_uri_does_not_outlast_its_import(lab, port):
    port("pass", 'import mlflow; mlflow.set_tracking_uri("sqlite:///scripts-own.db")')
    load_space(lab.file)
    assert "scripts-own" not in sys.modules["mlflow"].get_tracking_uri()


def test_a_run_on_the_users_server_is_not_left_open(lab, port):
    port('import mlflow; mlflow.log_metric("a", 1); return {"score": 1}')
    server = {"MLFLOW_TRACKING_URI": f"sqlite:///{lab.home}/mlflow.db"}
    assert "calls MLflow itself" in lab.run("train", lab.file, code=2, env=server)
    assert [run.info.status for run in lab.mlflow().search_runs(["0"])] == ["KILLED"]


def test_arguments_take_their_defaults_and_under_uv_nothing_is_uploaded(lab, port):
    """One sweep for both, since starting Ray is slow."""
    step = """
        import os, pathlib, psutil
        (raylet,) = (each for each in psutil.Process().parents() if each.name() == "raylet")
        (option,) = (word for word in raylet.cmdline() if word.startswith("--temp_dir="))
        scratch = pathlib.Path(option.partition("=")[2])
        return {
            "score": arguments.rate + parser.parse_args().rate,
            "uploaded": any(scratch.glob("*/runtime_resources/working_dir_files/*")),
            "scratch_mode": scratch.parent.stat().st_mode & 0o777,
        }"""
    port(step.strip(), "arguments = parser.parse_args()")
    # Ray knows uv by its parent's command line.
    (lab.folder / "run").write_text('"$@"; exit $?')
    uv = ["bash", "-c", 'exec -a uv bash run "$@"', "-"]
    lab.run("sweep", lab.file, prefix=uv)
    (epoch,) = lab.record().trials[0].history
    assert epoch.metrics == {"score": 0.5, "uploaded": 0, "scratch_mode": 0o700}


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("objective=val/iou/knive", "did you mean 'val/iou/knife'"),
        (
            "constraints={val/miou/tools: {min: 0.1}}",
            "constraints: .* cannot give 'val/miou/tools'",
        ),
    ],
)
def test_a_class_or_group_that_the_data_lacks_is_refused(tmp_path_factory, override, message):
    home = Home.at(tmp_path_factory.getbasetemp() / "scenes")
    assert inspect_data(load_space("demo", ["objective=[val/iou/knife, latency_ms]"]), home)
    with pytest.raises(InputError, match=message):
        inspect_data(load_space("demo", [override]), home)
