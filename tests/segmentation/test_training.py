import gc
import json
import math
import threading
import weakref
from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image
from pydantic import ValidationError

from tests.segmentation.scenes import NAMES, context_of, pipeline_of
from trocar_trainables import InputError
from trocar_trainables.segmentation.heads import Head
from trocar_trainables.segmentation.pipeline import Segmentation
from trocar_trainables.segmentation.samplers import Sampler

PLUGINS = "tests.segmentation.plugins"
SUM = {"name": "sum", "terms": [{"loss": "lovasz"}, {"loss": "ohem", "weight": 0.5}]}
CHOICES = [
    *({"head": {"name": name, "width": 8}} for name in Head.built_in),
    *({"loss": loss} for loss in ("cross_entropy", "ohem", "lovasz", SUM)),
    *({"sampler": name} for name in Sampler.built_in),
    {"schedule": {"name": "polynomial", "restarts": [1]}},
    {"head": {"name": "ocr", "width": 8}, "output_stride": 32, "resolution": [33, 70]},
    {
        "head": f"{PLUGINS}:Linear",
        "loss": {"name": f"{PLUGINS}:Dice", "smooth": 0.5},
        "sampler": f"{PLUGINS}:FirstFrames",
        "schedule": f"{PLUGINS}:Constant",
    },
]


@pytest.mark.parametrize("params", CHOICES, ids=str)
def test_every_choice_trains_and_resumes_exactly(context, tmp_path, params):
    straight = pipeline_of(context, **params)
    before = [each.clone() for each in straight.network.head.parameters()]
    straight.step()
    assert not any(map(torch.equal, before[-2:], [*straight.network.head.parameters()][-2:]))
    straight.save(tmp_path)
    expected = straight.step()
    assert all(map(math.isfinite, expected.values()))

    resumed = pipeline_of(context, **params)
    resumed.load(tmp_path)
    torch.manual_seed(1)
    assert resumed.step() == expected
    torch.testing.assert_close(
        resumed.network.state_dict(), straight.network.state_dict(), atol=0, rtol=0
    )


@pytest.mark.parametrize("params", [{}, *CHOICES, {"weights": "moco.pth"}], ids=str)
def test_params_survive_json(params):
    given = Segmentation.Params(**params)
    assert Segmentation.Params.model_validate(given.model_dump(mode="json")) == given


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"backbone": "resnte34"}, "did you mean 'resnet34'"),
        ({"backbone": "resnet18.tv_in2k"}, "did you mean 'resnet18.tv_in1k'"),
        ({"backbone": "hf-hub:someone/model"}, "timm has no model"),
        ({"loss": {"name": "ohem", "treshold": 0.5}}, "did you mean 'threshold'"),
        ({"batch_size": 1}, "greater than or equal to 2"),
    ],
)
def test_bad_params_name_their_remedy(params, message):
    with pytest.raises(ValidationError, match=message):
        Segmentation.Params(**params)


def test_the_seed_decides_the_run(context):
    first, again, other = (pipeline_of(replace(context, seed=seed)).step() for seed in (3, 3, 4))
    assert first == again != other
    assert set(first) == {
        *("train/loss", "val/loss", "val/miou", "val/miou/anatomy", "val/miou/instruments"),
        *(f"val/iou/{name}" for name in NAMES),
    }


def test_the_adaptive_sampler_hears_of_every_batch(context, tmp_path):
    pipeline = pipeline_of(context, sampler={"name": "adaptive", "smoothing": 0.5})
    pipeline.step()
    pipeline.save(tmp_path)
    iou = torch.load(tmp_path / "checkpoint.pt")["sampler"]["iou"]
    assert all(0.125 <= each < 0.875 and each != 0.5 for each in iou)


def test_divergence_gives_nan(context):
    pipeline = pipeline_of(context, learning_rate=1e30, sampler="adaptive")
    assert math.isnan(pipeline.step()["val/miou"])


def test_latency_is_measured_once_and_only_on_request(context, tmp_path):
    timed = replace(context, objective="val/miou,latency_ms")
    first = pipeline_of(timed)
    latency = first.step()["latency_ms"]
    first.save(tmp_path)
    second = pipeline_of(timed)
    second.load(tmp_path)
    assert second.step()["latency_ms"] == latency > 0


def test_a_leg_beats_and_leaves_nothing_behind(context):
    beats = []
    threads = threading.active_count()
    pipeline = pipeline_of(replace(context, heartbeat=lambda: beats.append(1)), sampler="adaptive")
    pipeline.step()
    assert len(beats) >= 4
    assert threading.active_count() == threads
    gc.disable()  # GPU memory must come back at once, without waiting for a collection.
    try:
        weight = weakref.ref(next(pipeline.network.parameters()))
        del pipeline
        assert weight() is None
    finally:
        gc.enable()


def test_the_test_split_has_no_effect(context, root):
    for image in (root / "images").glob("f*"):
        Image.new("RGB", (50, 36)).save(image)
    assert pipeline_of(context_of(root)).step() == pipeline_of(context).step()


def test_mixed_sizes_are_scored_as_stored_and_illustrated(root, tmp_path):
    for folder in ("images", "masks"):
        for name in ("a0.png", "c0.png"):
            path = root / folder / name
            Image.open(path).resize((75, 72), Image.Resampling.NEAREST).save(path)
    pipeline = pipeline_of(context_of(root))
    metrics = pipeline.step()
    pipeline.illustrate(tmp_path)
    details = json.loads((tmp_path / "details.json").read_text())
    assert np.sum(details["confusion"]) == 75 * 70 + 5 * 50 * 35
    assert details["classes"] == NAMES
    assert details["iou"] == [metrics[f"val/iou/{name}"] for name in NAMES]
    assert sum(details["frequency"]) == pytest.approx(1)
    for name in ("overlays", "best_frames", "worst_frames"):
        assert np.asarray(Image.open(tmp_path / f"{name}.png")).std() > 20


def test_a_batch_larger_than_the_data_is_refused(context):
    with pytest.raises(InputError, match="more than the 8 training frames"):
        pipeline_of(context, batch_size=9)
