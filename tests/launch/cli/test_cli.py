import json
import re
import socket
import subprocess
import sys

import click
import jsonschema
import pytest
from click.testing import CliRunner
from PIL import Image

import trocar
from tests.launch.tracking.mirrored import Mirrored, constant_model
from tests.trainables.segmentation.scenes import write_scenes
from trocar.cli import main
from trocar.tracking.entries import legal_name
from trocar_spaces.syntax import parse_yaml


def invoke(*words, code=0, **options):
    result = CliRunner().invoke(main, list(map(str, words)), prog_name="trocar", **options)
    assert result.exit_code == code, result.output
    assert not isinstance(result.exception, Exception)
    return result.output


def heavy_imports(*words, code=0):
    command = [sys.executable, "-X", "importtime", "-m", "trocar", *map(str, words)]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == code, done.stderr
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    return imported & {"numpy", "torch", "ray", "optuna", "mlflow"}


def test_commands_import_only_what_they_need(lab):
    assert heavy_imports("--help") == set()
    assert heavy_imports("train", lab.file, "--home", lab.home) == {"numpy"}


def test_quick_commands_import_neither_mlflow_nor_pytorch(lab):
    sweep = Mirrored(lab.home, 0.5, 0.7)
    sweep.record.update(finished=True)
    sweep.sync()
    sweep.promote(constant_model(lab.folder, "a"))
    for words in (["list"], ["status", "toy"], ["report", "toy"], ["add", "toy", "x=0.1"]):
        assert heavy_imports(*words, "--home", lab.home) == {"numpy", "optuna"}
    for mistake in (
        "params.learning_rat=1",
        "params.neck.widht=8",
        "data.rot=.",
        "budget.trails=3",
    ):
        assert heavy_imports("sweep", "demo", mistake, "--home", lab.home, code=2) == {
            "numpy",
            "optuna",
        }


def test_every_command_is_a_public_function():
    assert all(callable(getattr(trocar, name)) for name in main.commands)
    assert set(main.commands) - set(trocar.__all__) == {"list"}


def test_train_runs_the_defaults_and_resumes(lab):
    assert "val/score 0.8400 at epoch 3" in invoke("--home", lab.home, "train", lab.file)
    invoke("train", lab.file, env={"TROCAR_HOME": str(lab.home)})
    assert [(line["x"], line["epoch"]) for line in lab.trained()] == [(0.5, 1), (0.5, 2), (0.5, 3)]


@pytest.mark.parametrize(
    ("words", "code", "message"),
    [
        (["status", "absent"], 2, "no sweep 'absent'"),
        (["spaces", "dmeo"], 2, "did you mean 'demo'"),
        (["train", "toy.yaml", "params.shape=raises"], 1, "ValueError: no good"),
        (["train", "toy.yaml", "params.shape=nan"], 1, "diverged"),
        (["sweep", "toy.yaml", "params.y=1"], 2, "unknown key 'y'"),
        (["sweep", "toy.yaml", "search.warm_start=absent"], 2, "no sweep 'absent'"),
        (["predict", "absent", "toy.yaml", "--out", "out"], 2, "no model 'absent'"),
        (["predict", "any", "absent.png", "--out", "out"], 2, "absent.png: no such file"),
        (["predict", "any", "toy.yaml", "--out", "toy.yaml"], 2, "is a file. Give a folder"),
        (["sweep", "demo", "params.weights=absent.pt"], 2, "absent.pt does not exist"),
        (["rollback", "absent"], 2, "no model 'absent'"),
    ],
)
def test_exit_codes(lab, monkeypatch, words, code, message):
    monkeypatch.chdir(lab.folder)
    assert message in invoke(*words, "--home", lab.home, code=code)


@pytest.mark.parametrize("command", ["check", "sweep", "train"])
def test_damaged_frames_are_refused_by_name_before_anything_trains(lab, shared_ray, command):
    root = write_scenes(lab.folder / "data")
    (root / "masks/a0.png").unlink()
    (root / "images/a1.png").write_bytes((root / "images/a1.png").read_bytes()[:300])
    Image.new("L", (20, 10)).save(root / "masks/a2.png")
    data = json.dumps({"root": str(root), "ignore": [255]})
    refusal = invoke(command, "demo", f"data={data}", "--home", lab.home, code=2)
    for part in ("a0.png is missing", "a1.png: not a whole image", "a2.png: 20×10 pixels"):
        assert part in refusal
    assert not list(lab.home.rglob("epoch-*"))


def test_check_finds_the_faults_of_endoscapes(lab, reference, shared_ray):
    words = [
        "check",
        "endoscapes-cpu",
        f"data.root={reference}/data/endoscapes",
        "--home",
        lab.home,
    ]
    refusal = invoke(*words, "data.ignore=[255]", code=2)
    assert "153_32700.png: undeclared id 7" in refusal
    assert "22 " in refusal
    summary = invoke(*words)
    assert all(part in summary for part in ("343", "22 ", "Calot triangle", "Search:", "No errors"))
    assert not re.search(r"\d\.\d{3}", summary)
    assert not (lab.home / "sweeps").exists()


def test_check_prints_nothing_but_json_on_request(lab, shared_ray):
    root = write_scenes(lab.folder / "data")
    data = json.dumps({"root": str(root), "ignore": [255]})
    words = ["check", "demo", f"data={data}", "--json", "--home", str(lab.home)]
    result = CliRunner().invoke(main, words)
    found = json.loads(result.stdout)
    assert (found["data"]["frames"], found["data"]["videos"]) == (16, 6)
    assert found["data"]["splits"] == {"train": 8, "val": 6, "test": 2}
    assert [each["id"] for each in found["data"]["classes"]] == [0, 5, 9]
    assert sum(each["pixels"] for each in found["data"]["classes"]) == 16 * 35 * 50
    assert "promote" in found["pipeline"]["abilities"]
    assert "segmentation can sweep, check its data" in result.stderr


def test_the_schema_accepts_the_shipped_spaces_and_catches_a_typo():
    schema = json.loads(invoke("schema"))
    for name in trocar.spaces():
        assert name in invoke("spaces")
        document = parse_yaml(invoke("spaces", name), name)
        jsonschema.validate(document, schema)
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate(document | {"budget": {"trails": 3}}, schema)


def test_shell_completion():
    request = {
        "_TROCAR_COMPLETE": "bash_complete",
        "COMP_WORDS": "trocar sweep demo-",
        "COMP_CWORD": "2",
    }
    assert invoke(env=request) == "plain,demo-reports\n"


def test_any_metric_name_is_made_legal_for_mlflow():
    from mlflow.utils.validation import _validate_metric_name

    names = [
        "a (b)",
        "a [b]",
        "a _b_",
        "I/A//x/",
        "../x",
        "/x",
        "a/./b",
        "é",
        "x" * 300,
        "x" * 301,
        "a\nb",
    ]
    for name in names:
        _validate_metric_name(legal_name(name))
    assert len({legal_name(name) for name in names}) == len(names)
    assert legal_name("val/iou/cystic plate") == "val/iou/cystic plate"


@pytest.mark.parametrize("uri", ["s3://bucket/x", "https://me:hunter2@host/x"])
def test_a_uri_is_refused_wherever_a_command_writes(uri, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    writers = {
        name: sum(isinstance(param, click.Argument) for param in command.params)
        for name, command in main.commands.items()
        if "out" in {param.name for param in command.params}
    }
    assert set(writers) >= {"export", "init", "predict", "report"}
    for name, arguments in writers.items():
        refusal = invoke(name, *["."] * arguments, "--out", uri, code=2)
        assert "is a URI" in refusal
        assert "hunter2" not in refusal
    with pytest.raises(trocar.InputError, match="is a URI"):
        trocar.export("any", out=uri)
    assert not list(tmp_path.iterdir())


def test_the_ui_names_a_port_that_is_taken(lab):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        assert "--port" in invoke("ui", "--port", port, "--home", lab.home, code=2)
