"""The speed benchmark's baseline trains the product's own networks, so it must follow them."""

import pytest

from benchmarks.plain_recipe.captioner import PlainCaptioner
from benchmarks.plain_recipe.segmentation import PlainSegmentation
from tests.trainables.reports.tiny import SIZES, write_precomputed
from tests.trainables.segmentation.scenes import TINY, context_of, write_scenes
from trocar_trainables import Context
from trocar_trainables.reports.params import ReportsParams
from trocar_trainables.segmentation.params import SegmentationParams


def segmenter(folder):
    return PlainSegmentation(SegmentationParams(**TINY), context_of(write_scenes(folder / "data")))


def captioner(folder):
    context = Context(write_precomputed(folder / "data"), "cpu", 0, 3, folder / "cache")
    return PlainCaptioner(ReportsParams(**SIZES), context)


@pytest.mark.parametrize("make", [segmenter, captioner])
def test_the_plain_recipe_learns(make, tmp_path):
    recipe = make(tmp_path)
    first, *_, last = (recipe.step()["train/loss"] for _ in range(3))
    assert last < first
