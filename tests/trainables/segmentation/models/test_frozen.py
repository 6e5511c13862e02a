"""A frozen backbone, whose features all trials share."""

import shutil
from dataclasses import replace

import numpy as np
import pytest
import torch
from pydantic import ValidationError

from tests.trainables.segmentation.scenes import FROZEN, TINY, context_of, pipeline_of
from trocar_trainables.segmentation.models.network import encode, to_images
from trocar_trainables.segmentation.pipeline import Segmentation


def built(cache, stage):
    return {path for path in cache.glob(f"{stage}/*") if not path.suffix}


def test_trials_share_the_features_and_check_knows_their_size(root, tmp_path):
    context = context_of(root)
    use = Segmentation.disk_use(Segmentation.Params(**TINY | FROZEN), context)
    pipeline = pipeline_of(context, **FROZEN)
    features = built(context.cache, "features")
    assert len(features) == 3
    pipeline_of(replace(context, seed=1), **FROZEN | {"head": "hrnetv2", "loss": "dice"}).step()
    assert built(context.cache, "features") == features
    assert len(built(context.cache, "backbone")) == 1

    pipeline.step()
    pipeline.save(tmp_path)
    assert use.checkpoint == pytest.approx((tmp_path / "checkpoint.pt").stat().st_size, rel=0.1)
    estimated = sum(size for name, size in use.cache.items() if name.startswith("features/"))
    assert estimated == sum((folder / "features.fp16").stat().st_size for folder in features)


@pytest.mark.parametrize("backbone", ["test_vit", "test_resnet"])
def test_cached_features_are_those_of_the_flipped_frames(context, backbone, monkeypatch):
    monkeypatch.setattr("trocar_trainables.segmentation.training.frozen._FEWEST_FRAMES", 4)
    flipped = {"augmentation": FROZEN["augmentation"] | {"flip": 1}, "cpu_precision": "fp32"}
    pipeline = pipeline_of(context, **FROZEN | flipped | {"backbone": backbone})
    batches, rows = pipeline._batches, [[5, 2]]
    ((maps, labels),) = batches.training(rows, np.random.default_rng(0))
    (plain,) = batches._store("train").batches(rows)
    expected = encode(pipeline._frozen.build(), to_images(plain.frames).flip(-1))
    torch.testing.assert_close(maps, expected, rtol=1e-3, atol=1e-3)
    assert torch.equal(labels, plain.labels.flip(-1).long())


def test_a_checkpoint_exports_without_the_cache_and_gives_its_score(root, tmp_path):
    context = context_of(root)
    first = pipeline_of(context, **FROZEN, ema=0.9)
    score = [first.step() for _ in range(12)][-1]["val/miou"]
    assert score > 0.4
    first.save(tmp_path)
    shutil.rmtree(context.cache)
    resumed = pipeline_of(replace(context, checkpoint=tmp_path), **FROZEN, ema=0.9)
    resumed.load(tmp_path)
    resumed.export(tmp_path / "export")
    assert not built(context.cache, "features")
    scores = Segmentation.evaluate(tmp_path / "export", context, "val").metrics
    assert scores["val/miou"] == pytest.approx(score, abs=1e-3)
    if pytest.importorskip("onnxruntime"):
        Segmentation.to_onnx(tmp_path / "export", tmp_path / "model.onnx")


def test_augmentations_that_a_cache_cannot_serve_are_named():
    augmentation = FROZEN["augmentation"] | {"hue": 0.1, "rotation": 5}
    with pytest.raises(ValidationError, match=r"Set augmentation to \{hue: 0, rotation: 0\}"):
        Segmentation.Params(freeze=True, augmentation=augmentation)
