"""Both built-in pipelines, from a sweep to a served model."""

import base64
import io
import json
import os
import re
import shutil
import sys
from contextlib import contextmanager

import numpy as np
import pandas as pd
import pytest
import requests
import torch
from PIL import Image

import trocar
from tests.launch.cli.test_cli import invoke
from tests.programs import REPOSITORY, free_ports, serving, succeed
from trocar import InputError
from trocar.storage.home import Home
from trocar.tracking.models.registry import Registry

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


def learned_weights(lab, sweep, number):
    """Of a trial's best epoch, without batch norm's statistics."""
    record = lab.record(sweep)
    epoch = record.trials[number].best_epoch(record.goal)
    file = lab.checkpoint(number, epoch, sweep) / "state/checkpoint.pt"
    state = torch.load(file, weights_only=True)["network"]
    return {k: v for k, v in state.items() if "running_" not in k and "num_batches" not in k}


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
    expected = learned_weights(demos, "demo", parent["number"])
    for trial in child["trials"]:
        # Scores would differ, since batch norm's statistics move even at a learning rate of 0.
        weights = learned_weights(demos, "child", trial["number"])
        torch.testing.assert_close(weights, expected, rtol=0, atol=1e-6)
        assert (
            trial["environments"][0]["models"][still["weights"]]["version"] == "models:/segmenter/2"
        )


def frame_of(lab, pattern):
    return next(path for path in sorted((lab.home / "cache").glob(pattern)))


@contextmanager
def served_model(lab, name):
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
        yield url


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

    (request,) = re.findall("printf .*?@-", (REPOSITORY / "docs/promotion.md").read_text(), re.S)
    shutil.copy(frame, tmp_path / "frame.png")
    with served_model(demos, "segmenter") as url:
        sent = succeed("bash", "-c", request.replace("http://127.0.0.1:5000", url), cwd=tmp_path)
    (answer,) = json.loads(sent)["predictions"]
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
    frames.drop(columns="split").to_csv(data / "frames.csv", index=False)
    test, trained = frames[frames.split == "test"], frames[frames.split != "test"]
    words = ["evaluate", "folds", data, "--home", demos.home]
    (found,) = json.loads(invoke(*words, "--json")).values()
    assert (found["frames"], found["videos"]) == (len(test), test.video.nunique())
    assert found["left_out"] == sorted(set(trained.video))
    assert found["metrics"]["all/miou"] == pytest.approx(float(tags["test/miou"]))
    assert all(0 <= low <= high <= 1 for low, high in map(found["intervals"].get, SCORES))
    printed = invoke(*words, "--against", "segmenter", "--out", tmp_path)
    assert all(part in printed for part in (*SCORES, "By class", "difference", "NSD allows"))
    assert len(pd.read_csv(tmp_path / "all-frames.csv")) == len(test)
    assert len(pd.read_csv(tmp_path / "all-videos.csv")) == test.video.nunique()


def compress(source, target, size):
    Image.open(source).resize(size).save(target, quality=80)


@pytest.fixture(scope="module")
def next_year(demos, segmenter):
    """The demo's frames as smaller JPEGs, with test videos that the champion has mostly seen."""
    source = frame_of(demos, "synthetic/*/frames.csv").parent
    data = shutil.copytree(source, demos.folder / "next year")
    frames = pd.read_csv(data / "frames.csv").assign(continues="")
    for row in frames.itertuples():
        compress(data / row.image, data / f"{row.image}.jpg", (144, 96))
        Image.open(data / row.mask).resize((144, 96), Image.NEAREST).save(data / row.mask)
    frames["image"] += ".jpg"
    frames = frames[~frames.video.isin(["synthetic-02", "synthetic-03"])]
    for video, place in {
        "synthetic-01": ("trained on", "test", ""),
        "synthetic-04": ("moved", "val", ""),
        "synthetic-17": ("validated on", "test", ""),
        "synthetic-23": ("synthetic-02", "test", ""),
        "synthetic-24": ("later part", "test", "synthetic-03"),
    }.items():
        frames.loc[frames.video == video, ["video", "split", "continues"]] = place
    frames.to_csv(data / "frames.csv", index=False)
    return data


TRAINED = ["later part", "synthetic-02", "trained on"]


def test_evaluate_leaves_out_copies_namesakes_and_later_parts(demos, next_year):
    splits = trocar.evaluate("segmenter", next_year, home=demos.home).splits
    assert (splits["val"]["left_out"], splits["test"]["left_out"]) == (["moved"], TRAINED)
    assert (splits["test"]["same_names"], splits["test"]["videos"]) == (["synthetic-02"], 2)


def test_the_gate_leaves_out_what_the_champion_or_a_parent_has_seen(demos, next_year, capsys):
    overrides = {
        "name": "next",
        "data": {"root": str(next_year)},
        "budget": {"trials": 1, "epochs": 1},
        "params.weights": "models:/segmenter@champion",
    }
    trocar.sweep("demo", overrides, home=demos.home)
    assert "moved" in demos.record("next").header.splitting.search["train"]
    promotion = trocar.promote("next", "segmenter", home=demos.home)
    assert promotion.reason.startswith("Cannot decide")
    assert "Left out: 4 videos" in promotion.reason
    assert "champion was validated on test videos: validated on." in capsys.readouterr().out

    child = f"models:/segmenter/{promotion.version}"
    scores = trocar.evaluate(child, next_year, split="test", home=demos.home)
    assert scores.splits["test"]["left_out"] == TRAINED
    tags = demos.mlflow().get_model_version("segmenter", promotion.version).tags
    assert float(tags["test/miou"]) == pytest.approx(scores["test/miou"])
    folder = Registry(Home.at(demos.home)).download(child, demos.folder / "child")
    content = b"".join(file.read_bytes() for file in folder.rglob("*") if file.is_file())
    assert not any(name.encode() in content for name in ("synthetic-0", "later part"))


def test_a_model_without_signatures_is_known_by_its_sweeps_data(demos, next_year):
    trocar.promote("untrained", "format 2", home=demos.home)
    model_id = demos.mlflow().get_model_version("format 2", 1).source.removeprefix("models:/")
    (file,) = demos.home.glob(f"**/{model_id}/**/model.json")
    info = json.loads(file.read_text())
    exact = [digest[:20] for digest in info["trained_frames"]]
    file.write_text(json.dumps(info | {"format": 2, "trained_frames": exact}))
    scores = trocar.evaluate("format 2", next_year, split="test", home=demos.home)
    assert scores.splits["test"]["left_out"] == TRAINED


@pytest.fixture(scope="module")
def captioner(demos):
    best = trocar.sweep("demo-reports", ["budget={trials: 2, epochs: 3}"], home=demos.home)["best"]
    trocar.promote("demo-reports", "captioner", home=demos.home)
    return best


def test_a_card_gives_the_gain_and_no_backbone_that_is_not_used(demos, captioner):
    version = demos.mlflow().get_model_version_by_alias("captioner", "champion")
    assert "Baseline: trial 0" in version.description
    assert "resnet" in version.description
    assert "dinov2" not in version.description
    outputs = demos.mlflow().get_run(version.run_id).outputs.model_outputs
    assert [f"models:/{output.model_id}" for output in outputs] == [version.source]


def test_train_repeats_a_trial_on_as_many_threads(demos):
    short = "name=short", "budget={trials: 1, epochs: 2}"
    value = trocar.sweep("demo", short, home=demos.home)["baseline"]["value"]
    demos.run("train", "demo", *short, env={"OMP_NUM_THREADS": "1"})
    # This only reads what that has stored.
    assert trocar.train("demo", short, home=demos.home)["value"] == value


def test_a_captioners_training_sequences_are_left_out_too(demos, captioner, tmp_path):
    source = frame_of(demos, "reports-synthetic/*/source")
    for old, new in {"1": "copy", "10": "synthetic_2", "11": "new", "3": "a", "7": "b"}.items():
        folder = shutil.copytree(source / f"synthetic_{old}", tmp_path / "source" / new)
        for frame in list(folder.glob("left_frames/*")):
            compress(frame, frame.with_suffix(".jpg"), (136, 102))
            frame.unlink()
    lists = {"train": ["a"], "val": ["b"], "test": ["copy", "synthetic_2", "new"]}
    overrides = {"data": {"root": str(tmp_path), "source": lists}, "objective": "val/source/cider"}
    scores = trocar.evaluate("captioner", "demo-reports", overrides, split="test", home=demos.home)
    assert scores.splits["test"]["left_out"] == ["source/copy", "source/synthetic_2"]
    scores = trocar.evaluate("captioner", "demo-reports", overrides, split="all", home=demos.home)
    assert scores.splits["all"]["videos"] == 2


def test_a_captioner_is_swept_promoted_and_served(demos, captioner, tmp_path):
    assert captioner["value"] > captioner["floor"]
    assert "a constant answer" in demos.mlflow().get_model_version("captioner", 1).description

    frame = frame_of(demos, "*/*/target/*/left_frames/*.png")
    assert trocar.predict("captioner", frame.parent.parent, tmp_path, home=demos.home)
    row = {
        "image": base64.b64encode(frame.read_bytes()).decode(),
        "boxes": json.dumps([[0, 0, 30, 30], [5, 5, 20, 20]]),
    }
    with served_model(demos, "captioner") as url:
        sent = requests.post(f"{url}/invocations", json={"dataframe_records": [row]}, timeout=120)
    (answer,) = sent.json()["predictions"]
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
