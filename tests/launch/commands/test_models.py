"""Both built-in pipelines, from a sweep to a served model."""

import base64
import io
import json
import os
import shutil
import sys

import numpy as np
import pandas as pd
import pytest
import requests
from PIL import Image

import trocar
from tests.launch.cli.test_cli import invoke
from tests.programs import REPOSITORY, free_ports, serving
from trocar import InputError

pytestmark = pytest.mark.slow

SCORES = ("all/miou", "all/dice", "all/nsd")


@pytest.fixture(scope="module")
def demos(new_lab, shared_ray):
    return new_lab()


@pytest.fixture(scope="module")
def segmenter(demos):
    overrides = {
        "budget": {"epochs": 4},
        "search": {},
        "params.learning_rate": 1e-2,
        "params.loss": "lovasz",
        "params.sampler": "uniform",
        "params.head": {
            "grid": [{"name": name, "width": 24} for name in ("upernet", "deeplabv3plus")]
        },
    }
    status = trocar.sweep("demo", overrides, home=demos.home)
    untrained = {
        "name": "untrained",
        "budget": {"trials": 1, "epochs": 1},
        "params.learning_rate": 1e-12,
    }
    trocar.sweep("demo", overrides | untrained, home=demos.home)
    trocar.promote("untrained", "segmenter", home=demos.home)
    return status, trocar.promote("demo", "segmenter", home=demos.home)


def test_a_sweep_starts_from_the_champion_and_keeps_that_version(demos, segmenter):
    (parent,) = (t for t in segmenter[0]["trials"] if t["number"] == segmenter[0]["best"]["trial"])
    still = {"weights": "models:/segmenter@champion", "learning_rate": {"loguniform": [1e-9, 2e-9]}}
    overrides = {
        "name": "child",
        "search": {},
        "budget": {"trials": 1, "epochs": 1},
        "params": parent["params"] | still,
    }
    trocar.sweep("demo", overrides, home=demos.home)
    trocar.rollback("segmenter", home=demos.home)
    try:
        shutil.rmtree(demos.home / "cache/models")
        child = trocar.sweep("demo", overrides | {"budget.trials": 2}, home=demos.home)
    finally:
        demos.mlflow().set_registered_model_alias("segmenter", "champion", "2")
    for trial in child["trials"]:
        # The weights stand still, but batch norm's statistics go on settling, which may gain.
        assert trial["value"] > parent["value"] - 0.05
        assert (
            trial["environments"][0]["models"][still["weights"]]["version"] == "models:/segmenter/2"
        )


def frame_of(lab, pattern):
    return next(path for path in sorted((lab.home / "cache").glob(pattern)))


def ask_served_model(lab, name, row):
    """Through `mlflow models serve`, in processes that cannot import trocar."""
    blocked = lab.folder / "without-trocar"
    blocked.mkdir(exist_ok=True)
    for package in ("trocar", "trocar_spaces", "trocar_trainables"):
        (blocked / f"{package}.py").write_text("raise ImportError('trocar is not installed')")
    (port,) = free_ports(1)
    environment = os.environ | {
        "MLFLOW_TRACKING_URI": f"sqlite:///{lab.home}/mlflow.db",
        "PYTHONPATH": str(blocked),
        "PATH": f"{sys.prefix}/bin:{os.environ['PATH']}",
    }
    command = [
        "mlflow",
        "models",
        "serve",
        "-m",
        f"models:/{name}@champion",
        "-p",
        port,
        "--env-manager=local",
    ]
    url = f"http://127.0.0.1:{port}"
    with serving(command, f"{url}/ping", lab.folder / "server.log", environment, cwd=lab.folder):
        answer = requests.post(f"{url}/invocations", json={"dataframe_records": [row]}, timeout=120)
    assert answer.ok, answer.text
    return answer.json()["predictions"][0]


def test_a_trained_model_replaces_an_untrained_one_and_not_the_reverse(demos, segmenter):
    status, promotion = segmenter
    assert (promotion.version, promotion.is_champion) == (2, True)
    assert not trocar.promote("untrained", "segmenter", home=demos.home).is_champion

    scores = trocar.evaluate("segmenter", "demo", home=demos.home)
    assert scores["val/miou"] == pytest.approx(status["best"]["value"], abs=1e-3)
    assert "test/miou" in scores
    run = status["trials"][status["best"]["trial"]]["run_id"]
    pictures = demos.mlflow().list_artifacts(run, "checkpoint/pictures")
    assert "checkpoint/pictures/overlays.png" in {picture.path for picture in pictures}


def test_a_served_segmenter_gives_the_mask_that_predict_writes(demos, segmenter, tmp_path):
    frame = frame_of(demos, "synthetic/*/images/*.png")
    written = trocar.predict("segmenter", frame, tmp_path, home=demos.home)
    mask = np.array(
        Image.open(next(path for path in written if "mask" in str(path.relative_to(tmp_path))))
    )

    answer = ask_served_model(
        demos, "segmenter", {"image": base64.b64encode(frame.read_bytes()).decode()}
    )
    served = np.array(Image.open(io.BytesIO(base64.b64decode(answer["mask"]))))
    assert len(np.unique(mask)) > 1
    assert (served == mask).mean() > 0.999


def test_the_ensemble_and_its_onnx_form(demos, segmenter, tmp_path):
    promotion = trocar.promote("demo", "ensemble", ensemble=True, home=demos.home)
    version = demos.mlflow().get_model_version("ensemble", promotion.version)
    assert sorted(version.tags["trocar.trial"].split(",")) == ["0", "1"]
    assert float(version.tags["val/miou"]) > min(trial["value"] for trial in segmenter[0]["trials"])

    onnxruntime = pytest.importorskip("onnxruntime")
    file = trocar.export("ensemble", tmp_path / "model.onnx", home=demos.home)
    assert len(onnxruntime.InferenceSession(file).get_inputs()) >= 1


def test_the_folds_ensemble_is_scored_on_another_hospitals_folder(demos, segmenter, tmp_path):
    overrides = {"name": "folds", "budget": {"trials": 1, "epochs": 2}, "confirm": {"folds": 2}}
    (finalist,) = trocar.sweep("demo", overrides, home=demos.home)["finalists"]
    trocar.promote("folds", "folds", ensemble=True, home=demos.home)
    tags = demos.mlflow().get_model_version("folds", 1).tags
    assert tags["trocar.trial"] == "1,2"
    assert float(tags["val/miou"]) == pytest.approx(finalist["mean"])

    assert list(trocar.evaluate("folds", "demo", home=demos.home).splits) == ["test"]
    with pytest.raises(InputError, match="trained on all its validation videos"):
        trocar.check("demo", ["params.weights=models:/folds@champion"], home=demos.home)

    # No splits, and other names for the videos.
    data = shutil.copytree(frame_of(demos, "synthetic/*/frames.csv").parent, tmp_path / "data")
    frames = pd.read_csv(data / "frames.csv")
    frames["video"] = "=case " + frames["video"]
    frames.loc[frames.video == frames.video.iloc[-1], "video"] = "synthetic-01"
    frames.drop(columns="split").to_csv(data / "frames.csv", index=False)
    test, trained = frames[frames.split == "test"], frames[frames.split != "test"]
    words = ["evaluate", "folds", data, "--home", demos.home]
    (found,) = json.loads(invoke(*words, "--json")).values()
    assert (found["frames"], found["videos"]) == (len(test), test.video.nunique())
    assert found["left_out"] == sorted(set(trained.video))
    assert found["same_names"] == ["synthetic-01"]
    assert found["metrics"]["all/miou"] == pytest.approx(float(tags["test/miou"]))
    assert all(0 <= low <= high <= 1 for low, high in map(found["intervals"].get, SCORES))
    printed = invoke(*words, "--against", "segmenter", "--out", tmp_path)
    assert all(part in printed for part in (*SCORES, "By class", "difference", "NSD allows"))
    assert len(pd.read_csv(tmp_path / "all-frames.csv")) == len(test)
    assert len(pd.read_csv(tmp_path / "all-videos.csv")) == test.video.nunique()


def test_a_captioner_is_swept_promoted_and_served(demos, tmp_path):
    overrides = ["budget={trials: 2, epochs: 3}"]
    best = trocar.sweep("demo-reports", overrides, home=demos.home)["best"]
    assert best["value"] > best["floor"]
    trocar.promote("demo-reports", "captioner", home=demos.home)
    assert "a constant answer" in demos.mlflow().get_model_version("captioner", 1).description

    frame = frame_of(demos, "*/*/target/*/left_frames/*.png")
    assert trocar.predict("captioner", frame.parent.parent, tmp_path, home=demos.home)
    row = {
        "image": base64.b64encode(frame.read_bytes()).decode(),
        "boxes": json.dumps([[0, 0, 30, 30], [5, 5, 20, 20]]),
    }
    answer = ask_served_model(demos, "captioner", row)
    assert " is " in answer["caption"]
    assert 0 < answer["confidence"] <= 1
    page = trocar.report("demo-reports", home=demos.home).read_text()
    assert all(part in page for part in ("<th>reference</th>", "reliability", "a constant answer"))


def test_the_example_loss_is_swept_from_its_own_folder(demos):
    status = trocar.sweep(
        REPOSITORY / "examples/focal/space.yaml",
        ["budget={trials: 2, epochs: 1}", "search.start=[{loss: {name: 'focal_loss:Focal'}}]"],
        home=demos.home,
    )
    assert [trial["choices"]["loss"] for trial in status["trials"]] == [
        "lovasz",
        "focal_loss:Focal",
    ]
    assert all(trial["value"] > 0 for trial in status["trials"])
