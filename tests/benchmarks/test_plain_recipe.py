"""The speed benchmark's baseline trains the product's own networks, so it must follow them."""

import pytest
import torch

from benchmarks import train_speed
from benchmarks.plain_recipe.captioner import PlainCaptioner
from benchmarks.plain_recipe.segmentation import PlainSegmentation
from tests.trainables.reports.tiny import SIZES, write_precomputed
from tests.trainables.segmentation.scenes import TINY, context_of, write_scenes
from trocar_trainables import Context
from trocar_trainables.reports.params import ReportsParams
from trocar_trainables.segmentation.params import SegmentationParams


def segmenter(folder, **params):
    context = context_of(write_scenes(folder / "data"))
    return PlainSegmentation(SegmentationParams(**TINY, **params), context)


def captioner(folder, **params):
    context = Context(write_precomputed(folder / "data"), "cpu", 0, 3, folder / "cache")
    return PlainCaptioner(ReportsParams(**SIZES, **params), context)


@pytest.mark.parametrize("make", [segmenter, captioner])
def test_the_plain_recipe_learns(make, tmp_path):
    recipe = make(tmp_path)
    first, *_, last = (recipe.step()["train/loss"] for _ in range(3))
    assert last < first


@pytest.mark.parametrize(("name", "dtype"), [("bf16", torch.bfloat16), ("fp32", torch.float32)])
@pytest.mark.parametrize("make", [segmenter, captioner])
def test_it_has_trocars_precision_layout_and_cudnn_tuning(make, name, dtype, tmp_path):
    seen = set()

    def note(layer, inputs, output):
        if isinstance(layer, torch.nn.Conv2d | torch.nn.Linear):
            is_linear = isinstance(layer, torch.nn.Linear)
            last = is_linear or output.is_contiguous(memory_format=torch.channels_last)
            seen.add((layer.training, output.dtype, last, torch.backends.cudnn.benchmark))

    with (
        torch.backends.cudnn.flags(enabled=True, benchmark=False),
        torch.nn.modules.module.register_module_forward_hook(note),
    ):
        recipe = make(tmp_path, cpu_precision=name)
        seen.clear()
        recipe.step()
    assert seen == {(True, dtype, True, True), (False, torch.float32, True, True)}


def test_both_sides_keep_freed_memory(monkeypatch):
    events = []

    def time_epochs(recipe, *_):
        events.append("plain" if recipe in (PlainSegmentation, PlainCaptioner) else "trocar")
        return {"seconds": 1, "peak_bytes": None}

    monkeypatch.setattr(train_speed, "time_epochs", time_epochs)
    monkeypatch.setattr(train_speed, "keep_freed_memory", lambda: events.append("kept"))
    train_speed.measure("cpu", "tiny")
    assert events == ["kept", *["plain"] * 4, *["trocar"] * 4]
