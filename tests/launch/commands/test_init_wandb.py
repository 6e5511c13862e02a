"""`trocar init` on a W&B sweep file."""

import re
import subprocess
import sys

import pytest

import trocar
from trocar.storage.home import Home
from trocar.store.record import Record
from trocar_spaces import load_space
from trocar_spaces.syntax import parse_yaml
from trocar_trainables import InputError

SWEEP = """\
program: train.py
name: "cafe\u0301: lr/size"
project: mine
method: bayes
metric: {name: val/acc, goal: maximize, target: 0.9}
run_cap: 12
early_terminate: {type: hyperband, max_iter: 27, s: 2}
parameters:
  lr: {distribution: log_uniform_values, min: 1e-4, max: 0.1}
  opt:
    parameters:
      kind: {values: [adam, sgd], probabilities: [0.9, 0.1]}
"""


@pytest.fixture
def convert(tmp_path):
    def convert_text(text, **options):
        (tmp_path / "sweep.yaml").write_text(text, "utf-8")
        return parse_yaml(trocar.init(tmp_path / "sweep.yaml", **options).read_text(), "the space")

    return convert_text


def test_a_sweep_becomes_a_space_and_what_is_lost_is_named(convert, tmp_path, capsys):
    assert convert(SWEEP) == {
        "name": "café- lr-size",
        "command": "python train.py",
        "metrics": {"val/acc": "max"},
        "budget": {"trials": 12, "epochs": 27},
        "search": {"sampler": "gp", "early_stopping": True, "first_rung": 3, "reduction": 3},
        "params": {"lr": {"loguniform": [1e-4, 0.1]}, "opt": {"kind": {"choice": ["adam", "sgd"]}}},
    }
    for text in ("".join(capsys.readouterr()), (tmp_path / "sweep.trocar.yaml").read_text()):
        for word in ("project", "metric.target", "probabilities", "wandb.log", "wandb.config"):
            assert word in text
    with pytest.raises(InputError, match="exists"):
        convert(SWEEP)
    assert convert(SWEEP, out=tmp_path / "spaces")["folder"] == ".."
    with pytest.raises(InputError, match=r"W&B sweep file\. .* run: trocar init"):
        load_space(tmp_path / "sweep.yaml")


@pytest.mark.parametrize(
    ("theirs", "ours"),
    [
        ("value: [1, 2]", [1, 2]),
        ("distribution: constant, value: null", None),
        ("distribution: categorical, values: [a, b, a]", {"choice": ["a", "b"]}),
        ("min: 1, max: 5", {"int": [1, 5]}),
        ("min: 0, max: 1.0", {"uniform": [0, 1]}),
        ("distribution: uniform, min: 0, max: 1", {"uniform": [0, 1]}),
        ("distribution: int_uniform, min: 0, max: 1", {"int": [0, 1]}),
        ("distribution: q_uniform, min: 1, max: 5", {"int": [1, 5]}),
        ("distribution: q_uniform, min: 10, max: 100, q: '8'", {"int": [8, 96], "step": 8}),
        (
            "distribution: q_uniform, min: 0.1, max: 0.3, q: 0.1",
            {"uniform": [0.1, 0.3], "step": 0.1},
        ),
        ("distribution: log_uniform, min: -2, max: 0", {"loguniform": [0.135335, 1]}),
        ("distribution: log_uniform, min: 1, max: 2", {"loguniform": [2.71828, 7.38906]}),
        ("distribution: inv_log_uniform, min: 0, max: 2", {"loguniform": [0.135335, 1]}),
        ("distribution: inv_log_uniform_values, min: 1, max: 2", {"loguniform": [1, 2]}),
        ("distribution: q_log_uniform, min: 3.466, max: 5.545", {"logint": [32, 256]}),
        (
            "distribution: q_log_uniform_values, min: 1, max: 64, q: 8",
            {"logint": [8, 64], "step": 8},
        ),
        ("distribution: normal, mu: 1, sigma: 0.1", {"uniform": [0.8, 1.2]}),
        ("distribution: q_normal, mu: 10, sigma: 2", {"int": [6, 14]}),
        ("distribution: log_normal", {"loguniform": [0.135335, 7.38906]}),
        ("distribution: beta, a: 2, b: 5", {"uniform": [0, 1]}),
        ("distribution: q_beta, a: 2, b: 5, q: 0.5", {"uniform": [0, 1], "step": 0.5}),
    ],
)
def test_distributions(convert, theirs, ours):
    assert convert(f"parameters: {{x: {{{theirs}}}}}")["params"] == {"x": ours}


@pytest.mark.parametrize(
    ("words", "command", "arguments", "name"),
    [
        ("${env} python3 ${program} ${args_no_hyphens}", "python3 a.py", "hydra", "x"),
        ("${interpreter} ${program} ${args_append_hydra}", "python a.py", "hydra", "+x"),
        (
            "${env} A=1 ${program} ${args_json_file}",
            ["env", "A=1", "a.py", "{config.json}"],
            None,
            "x",
        ),
        ("${program} o/{x} ${y} 3 ${args}", ["a.py", "o/{{x}}", "${y}", "3"], None, "x"),
    ],
)
def test_commands(convert, tmp_path, words, command, arguments, name):
    listed = "".join(f"\n- {word}" for word in words.split())
    space = convert(f"program: a.py\nparameters: {{x: {{value: 1}}}}\ncommand:{listed}")
    assert (space["command"], space.get("arguments"), *space["params"]) == (
        command,
        arguments,
        name,
    )
    assert load_space(tmp_path / "sweep.trocar.yaml").objective == ["loss"]


SCRIPT = """\
import argparse, trocar
parser = argparse.ArgumentParser()
parser.add_argument("--size", type=int)
parser.add_argument("--bonus", action="store_true")
given = parser.parse_args()
trocar.log(score=given.size + given.bonus)
"""


def test_a_converted_sweep_runs_where_its_script_is(tmp_path):
    (tmp_path / "train.py").write_text(SCRIPT)
    (tmp_path / "sweeps").mkdir()
    (tmp_path / "sweeps/grid.yaml").write_text(
        "program: train.py\nmethod: grid\nmetric: {name: score, goal: maximize}\nparameters:\n"
        "  size: {distribution: q_uniform, min: 8, max: 16, q: 8}\n  bonus: {values: [true, false]}"
    )
    space = trocar.init(tmp_path / "sweeps/grid.yaml")
    with pytest.raises(InputError, match=re.escape("Write {logint: [8, 16]}")):
        load_space(space, ["search.sampler=gp", "params.size={loguniform: [8, 16]}"])
    with pytest.raises(InputError, match=re.escape("Write {uniform: [0.1, 1]}")):
        load_space(space, ["params.lr={min: 0.1, max: 1}"])
    trocar.sweep(space, ["conditions=size < 16 or bonus"], home=tmp_path / "home")
    record = Record.read(Home.at(tmp_path / "home").sweep("grid"))
    assert [trial.value(record.goal) for trial in record.trials] == [9, 8, 17]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("pipeline: segmentation", "a W&B sweep file with `parameters`"),
        ("method: best\nparameters: {}", "method: Input should be 'bayes'"),
        ("parameters: {x: 3}", "parameters.x: cannot read 3"),
        ("parameters: {x: {distribution: log_uniform, min: 16, max: 1024}}", "parameters.x: "),
        ("parameters: {x: {distribution: log_uniform_values, min: -1, max: 1}}", "cannot start"),
        ("method: grid\nparameters: {x: {min: 0.1, max: 1}}", "cannot cover this range"),
    ],
)
def test_a_faulty_sweep_writes_nothing(convert, tmp_path, text, message):
    with pytest.raises(InputError, match=re.escape(message)):
        convert(text)
    assert [file.name for file in tmp_path.iterdir()] == ["sweep.yaml"]


def test_converting_imports_no_pipeline(tmp_path):
    (tmp_path / "sweep.yaml").write_text(SWEEP)
    code = "import sys, trocar; trocar.init('sweep.yaml'); print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path, text=True).split()
    assert not {"torch", "trocar_trainables.segmentation", "ray", "mlflow"} & {*modules}
