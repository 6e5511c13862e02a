import errno
import gc
import json
import math
import os
import threading
import time
import weakref
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from pydantic import ValidationError

from tests.trainables.segmentation.scenes import FROZEN, NAMES, TINY, context_of, pipeline_of
from trocar_trainables import InputError
from trocar_trainables.segmentation.metrics.latency import measure_latency
from trocar_trainables.segmentation.params import Head
from trocar_trainables.segmentation.pipeline import Segmentation
from trocar_trainables.segmentation.training.samplers import Sampler

PLUGINS = "tests.trainables.segmentation.plugins"
SUM = {"name": "sum", "terms": [{"loss": "lovasz"}, {"loss": "ohem", "weight": 0.5}]}
CHOICES = [
    *({"head": {"name": name, "width": 8}} for name in Head.built_in),
    *({"loss": loss} for loss in ("cross_entropy", "ohem", "dice", SUM)),
    {"optimizer": "sgd", "weight_decay": 0.01, "ema": 0.9, "warmup": 1.5, "schedule": "cosine"},
    {"optimizer": "adamw", "layer_decay": 0.8, "freeze": 0.3, "cpu_precision": "bf16"},
    {"backbone": "test_vit", "neck": {"width": 8}, "augmentation": {"scale": 2, "rotation": 9}},
    {"head": {"name": "ocr", "width": 8}, "loss_resolution": "head", "sampler": "adaptive"},
    FROZEN | {"ema": 0.9, "loss_resolution": "head", "resolution": 80},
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


def test_the_adaptive_sampler_is_told_of_every_batch(context, tmp_path):
    pipeline = pipeline_of(context, sampler={"name": "adaptive", "smoothing": 0.5})
    pipeline.step()
    pipeline.save(tmp_path)
    iou = torch.load(tmp_path / "checkpoint.pt")["sampler"]["iou"]
    assert all(0.125 <= each < 0.875 and each != 0.5 for each in iou)


def test_a_checkpoint_that_is_written_later_holds_the_state_of_its_own_epoch(context, tmp_path):
    pipeline = pipeline_of(context, ema=0.5, sampler="adaptive")
    now, later = tmp_path / "now", tmp_path / "later"
    now.mkdir(), later.mkdir()
    pipeline.step()
    pipeline.save(now)
    write = pipeline.save_later(later)
    pipeline.step()
    write()
    assert (later / "checkpoint.pt").read_bytes() == (now / "checkpoint.pt").read_bytes()


def test_divergence_gives_nan(context):
    pipeline = pipeline_of(context, learning_rate=1e30, sampler="adaptive")
    assert math.isnan(pipeline.step()["val/miou"])


def test_equal_networks_share_one_latency(context):
    def latency(seed=0, width=8, auxiliary_weight=0.4, **params):
        head = {"name": "ocr", "width": width, "auxiliary_weight": auxiliary_weight}
        timed = replace(context, constraints={"latency_ms": (0, 9)}, seed=seed)
        return pipeline_of(timed, head=head, **params).step()["latency_ms"]

    first = latency()
    assert latency(seed=1, auxiliary_weight=0.1, loss="ohem", output_stride=8) == first > 0
    assert len(list(context.cache.glob("latency/*/latency.json"))) == 1
    latency(width=9), latency(resolution=[64, 32])
    assert len(list(context.cache.glob("latency/*/latency.json"))) == 3


def test_latency_is_the_cpu_time_of_one_thread(context, monkeypatch):
    network, threads, seen = pipeline_of(context).network, torch.get_num_threads(), []
    network.register_forward_hook(lambda *_: seen.append(torch.get_num_threads()))
    monkeypatch.setattr(time, "thread_time", lambda: len(seen) / 8)
    torch.set_num_threads(2)
    try:
        assert measure_latency(network, torch.device("cpu"), lambda: None) == 125
        assert (set(seen), torch.get_num_threads()) == ({1}, 2)
    finally:
        torch.set_num_threads(threads)


def test_a_trial_keeps_its_latency_unless_the_definition_differs(root, tmp_path):
    old = context_of(root, objectives=("latency_ms",), metrics_version=1)
    first = pipeline_of(old)
    latency = first.step()["latency_ms"]
    first.save(tmp_path)
    assert not (old.cache / "latency").exists()
    for version in (1, None):
        resumed = pipeline_of(replace(old, metrics_version=version))
        resumed.load(tmp_path)
        assert (resumed.step()["latency_ms"] == latency) == (version == 1)


def test_a_class_named_latency_is_not_a_request_for_it(context):
    assert (
        "latency_ms" not in pipeline_of(replace(context, objectives=("val/iou/latency_ms",))).step()
    )


@pytest.mark.parametrize("params", [{}, {"head": "hrnetv2", "resolution": [96, 64]}], ids=str)
def test_disk_use_is_what_training_writes(root, tmp_path, params):
    context = context_of(root)
    given = Segmentation.Params(**TINY | params | {"weights": "imagenet"})
    use = Segmentation.disk_use(given, context)
    assert not (context.cache / "frames").exists()
    pipeline = pipeline_of(context, **params)
    pipeline.step()
    pipeline.save(tmp_path)
    assert use.checkpoint == pytest.approx((tmp_path / "checkpoint.pt").stat().st_size, rel=0.02)
    files = context.cache.glob("frames/*/frames.arrow")
    written = {f"frames/{file.parent.name}": file.stat().st_size for file in files}
    assert use.cache == pytest.approx(written, rel=0.02)


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full")
def test_a_full_disk_while_frames_are_cached_is_an_error_that_passes(root):
    context = context_of(root)
    training, _ = Segmentation.disk_use(Segmentation.Params(**TINY), context).cache
    draft = context.cache / f"{training}.unfinished"
    draft.mkdir(parents=True)
    (draft / "frames.arrow").symlink_to("/dev/full")
    with pytest.raises(OSError, match=os.strerror(errno.ENOSPC)) as caught:
        pipeline_of(context).step()
    assert caught.value.errno == errno.ENOSPC
    assert math.isfinite(pipeline_of(context).step()["val/miou"])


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
