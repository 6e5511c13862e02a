import numpy as np
import pytest

from trocar_trainables.segmentation.data.formats.cadis import task_classes
from trocar_trainables.segmentation.training.samplers import (
    Adaptive,
    RepeatFactor,
    Uniform,
    class_repeat_factors,
    quotas,
)


@pytest.mark.parametrize("task", [1, 2, 3])
@pytest.mark.parametrize("frames", ["unfiltered", "blacklist"])
def test_repeat_factors_match_golden(golden, task, frames):
    recorded = golden("repeat_factors")
    classes, labels = task_classes(task)
    rows = []
    for entry in recorded["train_presence"]:
        shown = [labels[str(raw)] for raw in entry["raw_classes"]]
        rows += [np.isin(range(len(classes)), shown)] * entry[frames]
    pixels = np.array(rows, np.int64)
    expected = recorded["results"][frames][f"task{task}"]["paper"]
    factors = class_repeat_factors(pixels, 0.15)
    assert factors == pytest.approx(expected["class_repeat_factor"], abs=1e-5)
    length = RepeatFactor(pixels, 8).factors.sum()
    assert length == pytest.approx(expected["expected_epoch_length"], abs=0.01)


def test_repeats_are_rounded_at_random():
    pixels = np.array([[1, 1, 0]] + [[1, 0, 0]] * 9)
    sampler = RepeatFactor(pixels, 1, threshold=0.625)  # √(0.625 / 0.1) = 2.5
    random = np.random.default_rng(0)
    counts = np.array([np.bincount(np.ravel([*sampler.batches(random)])) for _ in range(400)])
    assert set(counts[:, 0]) == {2, 3}
    assert counts[:, 0].mean() == pytest.approx(2.5, abs=0.1)
    assert (counts[:, 1:] == 1).all()


def test_uniform_draws_whole_batches_without_repeats():
    batches = np.array([*Uniform(np.ones((11, 2)), 4).batches(np.random.default_rng(0))])
    assert batches.shape == (2, 4)
    assert len(np.unique(batches)) == 8


def test_quotas_match_golden(golden):
    for case in golden("adaptive_sampling")["cases"]:
        assert quotas(np.array(case["iou"]), case["batch_size"]).tolist() == case["quota"]


def test_adaptive_turns_to_the_richest_frame_of_the_worst_class():
    pixels = np.array([[9, 0, 0], [5, 4, 0], [8, 1, 0], [7, 2, 0]])
    sampler = Adaptive(pixels, batch_size=2, smoothing=0.5)
    sampler.observe(np.array([1.0, np.nan, np.nan]))
    assert sampler.iou.tolist() == [0.75, 0.25, 0.25]
    assert np.array([*sampler.batches(np.random.default_rng(0))]).tolist() == [[1, 1], [1, 1]]
