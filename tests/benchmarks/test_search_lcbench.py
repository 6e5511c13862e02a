import numpy as np
import pytest

pytest.importorskip("onnxruntime")

from benchmarks.search_replay import continuous
from benchmarks.search_replay.lcbench import Curves, Surrogate, Variant, at


@pytest.fixture(scope="module")
def task(reference):
    return Surrogate(reference / "data" / "lcbench" / "model.onnx", 1)


def test_a_delay_shifts_the_curve_and_noise_does_not_count_towards_regret(task):
    variants = Variant(), Variant(delay=4), Variant(noise=0.1)
    curves, params = [Curves(task, variant, 0) for variant in variants], at([0.2, *[0.7] * 6])
    plain, delayed, noisy = (np.array([c(params, e) for e in range(1, 51)]) for c in curves)
    assert delayed[:4] == pytest.approx(task.accuracy([params], [0])[0, 0])
    assert delayed[4:] == pytest.approx(plain[:-4], rel=1e-4)
    best, median = task.scale
    assert (noisy - plain).std() / (best - median) == pytest.approx(0.1, rel=0.3)
    assert curves[2].regret().tolist() == curves[0].regret().tolist()


@pytest.mark.parametrize("name", ["trocar", "stock", "pause_and_promote"])
def test_each_strategy_spends_its_epochs_and_beats_the_median(task, name):
    curves = Curves(task, Variant(), 0)
    getattr(continuous, name)(curves, 0, 100)
    assert len(curves.regret()) == 100
    assert curves.regret()[-1] < 1
