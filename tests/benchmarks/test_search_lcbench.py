import numpy as np
import pytest

pytest.importorskip("onnxruntime")

from benchmarks.search_replay import continuous
from benchmarks.search_replay.lcbench import PARAMS, Curves, Surrogate, Variant


@pytest.fixture(scope="module")
def task(reference):
    return Surrogate(reference / "data" / "lcbench" / "model.onnx", 1)


def test_a_delay_shifts_the_curve_and_noise_does_not_count_towards_regret(task):
    variants = Variant(), Variant(delay=4), Variant(noise=0.1)
    curves, params = [Curves(task, variant, 0) for variant in variants], dict.fromkeys(PARAMS, 0.6)
    plain, delayed, noisy = (np.array([c(params, e) for e in range(1, 51)]) for c in curves)
    assert delayed[:4] == pytest.approx(Curves(task, Variant(delay=1), 0)(params, 1))
    assert delayed[0] < plain[0]
    assert delayed[4:] == pytest.approx(plain[:-4], rel=1e-4)
    best, median = task.scale
    assert (noisy - plain).std() / (best - median) == pytest.approx(0.1, rel=0.3)
    assert curves[2].regret().tolist() == curves[0].regret().tolist()


def test_the_ends_of_the_ranges_are_no_short_cut_by_default(task):
    def regret(search, variant):
        curves = Curves(task, variant, 0)
        search(curves, 0, 300)
        return curves.regret()[-1]

    for variant, wins in ((Variant(), False), (Variant(folded=False), True)):
        corners, uniform = continuous.corners, continuous.pause_and_promote
        assert (regret(corners, variant) < regret(uniform, variant)) == wins


def test_folding_keeps_the_best_score_within_reach(task):
    curves = Curves(task, Variant(), 0)
    places = ((1 + task.best_point) / 2 - 1e-9 - task.shifts) % 1
    for epoch in range(1, 51):
        curves(dict(zip(PARAMS, places, strict=True)), epoch)
    assert curves.regret()[-1] == pytest.approx(0, abs=1e-3)
    assert ((places > 0.14) & (places < 0.86)).all()


@pytest.mark.parametrize("name", ["trocar", "stock", "pause_and_promote"])
def test_each_strategy_spends_its_epochs_and_beats_the_median(task, name):
    curves = Curves(task, Variant(), 0)
    getattr(continuous, name)(curves, 0, 100)
    assert len(curves.regret()) == 100
    assert curves.regret()[-1] < 1
