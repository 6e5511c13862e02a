"""A checkpoint and an export that the first release's own code wrote."""

import json
import os
import shutil
import subprocess
import sys
from dataclasses import replace

import pytest
import torch

from tests.programs import REPOSITORY
from tests.trainables.segmentation.scenes import pipeline_of
from trocar_trainables import InputError
from trocar_trainables.exports import ModelInfo
from trocar_trainables.segmentation.pipeline import Segmentation

pytestmark = pytest.mark.slow

RELEASE = "b8c871f"
PROGRAM = """
import json, pathlib, sys
from tests.segmentation.scenes import context_of, pipeline_of
here = pathlib.Path.cwd()
pipeline = pipeline_of(context_of(pathlib.Path(sys.argv[1]), cache=here / "cache"))
epochs = [pipeline.step()]
pipeline.save(here)
pipeline.export(here / "export")
epochs.append(pipeline.step())
transformer = pipeline_of(pipeline._context, backbone="test_vit", resolution=[70, 40])
transformer.step()
(here / "vit").mkdir()
transformer.save(here / "vit")
(here / "epochs.json").write_text(json.dumps([*epochs, transformer.step()]))
"""


@pytest.fixture(scope="module")
def released(context, tmp_path_factory):
    folder = tmp_path_factory.mktemp("released")
    archive = ["git", "archive", "-o", folder / "code.tar", RELEASE, "trainables", "tests"]
    if subprocess.run(archive, cwd=REPOSITORY, capture_output=True, check=False).returncode:
        pytest.skip(f"needs the commit {RELEASE}")
    shutil.unpack_archive(folder / "code.tar", folder)
    environment = os.environ | {"PYTHONPATH": str(folder / "trainables")}
    command = [sys.executable, "-c", PROGRAM, context.data.root]
    subprocess.run(command, cwd=folder, env=environment, check=True)
    return folder, json.loads((folder / "epochs.json").read_text())


def test_training_and_resuming_give_the_same_numbers(context, released):
    folder, epochs = released
    context = replace(context, metrics_version=1)
    assert pipeline_of(context, cpu_precision="fp32").step() == epochs[0]
    resumed = pipeline_of(context, cpu_precision="fp32")
    resumed.load(folder)
    assert resumed.step() == epochs[1]
    as_then = {"neck": None, "pad_to": 32, "cpu_precision": "fp32"}
    transformer = pipeline_of(context, backbone="test_vit", resolution=[70, 40], **as_then)
    transformer.load(folder / "vit")
    assert transformer.step() == epochs[2]


def test_a_training_can_start_from_the_export(context, released, tmp_path):
    child = pipeline_of(context, weights=released[0] / "export", learning_rate=1e-12)
    child.step()
    parent = torch.load(released[0] / "checkpoint.pt")["network"]
    for name, each in child.network.named_parameters():
        torch.testing.assert_close(each, parent[name])
    child.export(tmp_path)
    assert ModelInfo.read(tmp_path).trained_videos == ["a", "b"]


def test_the_export_evaluates_predicts_and_converts(context, released, tmp_path):
    export, epochs = released[0] / "export", released[1]
    assert (export / "network-0.pt2").exists()
    scores = Segmentation.evaluate(export, context, "val").metrics
    expected = {name: value for name, value in epochs[0].items() if "iou" in name}
    assert {name: scores[name] for name in expected} == pytest.approx(expected, abs=1e-3)
    assert len(Segmentation.predict(export, context.data.root / "images", tmp_path)) == 32
    with pytest.raises(InputError, match="format 1 cannot join an ensemble"):
        Segmentation.ensemble([export, export], tmp_path / "both")
    onnxruntime = pytest.importorskip("onnxruntime")
    Segmentation.to_onnx(export, tmp_path / "model.onnx")
    frame = torch.zeros(1, 90, 120, 3, dtype=torch.uint8).numpy()
    [output] = onnxruntime.InferenceSession(tmp_path / "model.onnx").run(None, {"frame": frame})
    assert output.shape == (1, 3, 90, 120)
