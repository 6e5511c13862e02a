import math
import random
import statistics

import numpy as np
import optuna
import pytest
from scipy.optimize import approx_fprime
from scipy.spatial.distance import pdist
from scipy.stats import norm

from tests.launch.search.simulation import UNIT, make_record, make_space, run
from trocar.analysis.ranking import pareto_front, winner
from trocar.search import simulate
from trocar.search.planner import Planner
from trocar.search.samplers.encoding import Encoding
from trocar.search.samplers.forecast import Forecaster, Inputs, Results
from trocar.search.samplers.gaussian_process import Kernel
from trocar.search.samplers.rank_gp import log_improvement
from trocar.search.study import RankGPSampler
from trocar_spaces.tree import sample

PARAMS = {
    "x": UNIT,
    "rate": {"loguniform": [1e-5, 1]},
    "loss": {"choice": ["dice", "lovasz", {"name": "ohem", "threshold": UNIT}]},
    "idle": {"int": [1, 5]},
}


def quality(params):
    """At most 1, for x = 0.7, a rate of 0.001, and OHEM at 0.3."""
    loss = params["loss"]
    bonus = 0.3 - abs(loss["threshold"] - 0.3) / 3 if isinstance(loss, dict) else 0
    return 0.7 + bonus - abs(params["x"] - 0.7) - abs(math.log10(params["rate"]) + 3) / 5


def curve(params, epoch):
    return quality(params) - 1 / epoch


def sweep(trials, curve=curve, params=PARAMS, *, seed=0, sampler="gp", earlier=(), **keys):
    search = {"sampler": sampler, "seed": seed}
    record = make_record(params, budget={"trials": trials, "epochs": 4}, search=search, **keys)
    run(record, curve, earlier=earlier)
    return record


def mean_quality(trials):
    return statistics.fmean(quality(trial.params) for trial in trials)


def least_distance(trials):
    return pdist([list(trial.choices.values()) for trial in trials]).min()


def test_it_beats_random_search_with_twice_the_trials():
    # Random search's result varies by 0.08 from seed to seed, so a few seeds would show only luck.
    found = [winner(sweep(40, seed=seed)) for seed in range(16)]
    drawn = [winner(sweep(80, seed=seed, sampler="random")) for seed in range(16)]
    assert mean_quality(found) > max(0.9, mean_quality(drawn) + 0.05)
    assert {trial.choices["loss"] for trial in found} == {"ohem"}


def test_a_promotion_alone_does_not_make_a_region_look_good():
    """The first epoch favours low x by a hair. Scores then jump, and high x is far better."""

    def late_bloomer(params, epoch):
        return -0.01 * params["x"] if epoch == 1 else 1 + params["x"] - (params["y"] - 0.5) ** 2

    space = {"params": dict.fromkeys("xyz", UNIT), "budget": {"epochs": 27}}
    trials = simulate(space, late_bloomer, workers=4, epochs=250)
    assert max(max(trial.scores) for trial in trials) > 1.95


def test_it_steers_away_from_failures():
    record = sweep(30, lambda params, epoch: None if params["rate"] > 3e-3 else params["x"])
    assert sum(bool(trial.failure) for trial in record.trials[10:]) <= 4


def test_it_steers_away_from_trials_that_start_well_and_then_diverge():
    def treacherous(params, epoch):
        return None if params["x"] > 0.6 and epoch > 1 else params["x"]

    records = [sweep(40, treacherous, seed=seed) for seed in range(8)]
    assert 0.5 < statistics.median(winner(record).choices["x"] for record in records) <= 0.6
    wasted = [sum(t.choices["x"] > 0.6 for t in record.trials[15:]) for record in records]
    # Random draws waste 10 of these 25 trials.
    assert max(wasted) <= 10
    assert statistics.fmean(wasted) <= 5


def test_it_closes_in_on_a_constraint():
    def metrics(params, epoch):
        return {"score": params["x"] + params["y"], "latency": params["x"]}

    limit = {"latency": {"max": 0.4}}
    record = sweep(30, metrics, {"x": UNIT, "y": UNIT}, constraints=limit)
    assert 1.3 < winner(record).value(record.goal) <= 1.4
    later = [trial.choices["x"] for trial in record.trials[10:]]
    assert statistics.median(later) == pytest.approx(0.4, abs=0.1)


def test_it_finds_a_small_region_within_the_constraints():
    def metrics(params, epoch):
        return {"score": params["x"], "latency": params["x"] + params["y"] + params["z"]}

    limit = {"latency": {"max": 0.25}}
    assert winner(sweep(20, metrics, dict.fromkeys("xyz", UNIT), constraints=limit))


def test_it_spreads_along_a_front():
    def metrics(params, epoch):
        return {"score": params["x"] - params["y"], "latency": params["x"] + params["y"]}

    record = sweep(30, metrics, {"x": UNIT, "y": UNIT}, objective=["score", "latency"])
    near = [trial.choices["x"] for trial in pareto_front(record) if trial.choices["y"] < 0.1]
    assert np.histogram(near, 3, (0, 1))[0].min() >= 2


def test_parallel_proposals_keep_apart():
    record = make_record({"x": UNIT, "y": UNIT}, search={"early_stopping": False})
    run(record, legs=6, workers=1)
    planner, busy = Planner(record), []
    for _ in range(4):
        busy.append(planner.next_leg(busy).number)
    assert least_distance(record.trials[number] for number in busy) > 0.05


def test_no_trial_all_but_repeats_another():
    def peak(params, epoch):
        return -abs(params["x"] - 0.3) - params["y"]

    records = [sweep(24, peak, {"x": UNIT, "y": UNIT}, seed=seed) for seed in range(10)]
    gaps = [least_distance(record.trials) for record in records]
    assert statistics.fmean(gaps) >= 1 / 24
    # The distance that a proposal keeps is drawn at random. This is its least, at 24 trials.
    assert min(gaps) >= math.sqrt(0.3**3 / 24) / 2


def test_a_warm_start_begins_where_the_earlier_sweep_did_well():
    earlier = sweep(80, sampler="random")
    first = [trial for seed in range(16) for trial in sweep(4, earlier=[earlier], seed=seed).trials]
    assert mean_quality(first) > 0.7 > 0.35 > mean_quality(earlier.trials)


def test_a_warm_start_reads_an_overlapping_space_and_its_own_direction():
    earlier = sweep(
        40,
        lambda params, epoch: {"loss": abs(params["x"] - 0.2) + (params["head"] != "ocr")},
        {"x": {"uniform": [-1, 1]}, "head": {"choice": ["ocr", "unet"]}, "gone": UNIT},
        sampler="random",
        objective="loss",
    )
    earlier.update(space=earlier.header.space | {"pipeline": "uninstalled:Pipeline"})
    params = {"x": UNIT, "head": {"choice": ["fpn", "ocr"]}, "new": UNIT}
    (first,) = sweep(1, lambda params, epoch: 1, params, earlier=[earlier]).trials
    assert first.choices["head"] == "ocr"
    assert first.choices["x"] == pytest.approx(0.2, abs=0.2)


def test_earlier_sweeps_with_nothing_to_tell_change_nothing():
    unrelated = sweep(5, lambda params, epoch: params["z"], {"z": UNIT}, sampler="random")
    failed = sweep(5, lambda params, epoch: None, sampler="random")
    warm = sweep(6, earlier=[make_record(), unrelated, failed])
    assert [t.choices for t in warm.trials] == [t.choices for t in sweep(6).trials]


def test_a_misleading_warm_start_wears_off():
    misleading = sweep(80, lambda params, epoch: -quality(params), sampler="random")
    record = sweep(40, earlier=[misleading], seed=1)
    assert mean_quality(record.trials[:2]) < 0
    assert quality(winner(record).params) > 0.85


def test_under_hours_it_prefers_quick_configurations_and_cached_stages():
    params = {"x": UNIT, "size": {"choice": ["small", "big"]}, "extractor": {"depth": UNIT}}

    def spend(**budget):
        record, built = make_record(params, budget={"trials": 24, "epochs": 1, **budget}), set()

        def setup(params):
            cached = params["extractor"]["depth"] in built
            built.add(params["extractor"]["depth"])
            return 0.1 if cached else 200

        run(record, setup=setup, seconds=lambda params: 30 if params["size"] == "big" else 1)
        return len(built), sum(trial.params["size"] == "big" for trial in record.trials)

    (stages, big), (careless_stages, careless_big) = spend(hours=100), spend()
    assert stages <= 10 < careless_stages
    assert big < careless_big


def test_it_serves_a_plain_optuna_study():
    def objective(trial):
        x, rate = trial.suggest_float("x", 0, 1), trial.suggest_float("rate", 1e-5, 1, log=True)
        loss = trial.suggest_categorical("loss", ["dice", "lovasz", "ohem"])
        trial.suggest_int("idle", 1, 5)
        if loss == "ohem":
            loss = {"threshold": trial.suggest_float("loss.ohem.threshold", 0, 1)}
        error = 1 - quality({"x": x, "rate": rate, "loss": loss})
        trial.report(error, 1)
        if error > 0.5:
            raise optuna.TrialPruned
        return error

    study = optuna.create_study(sampler=RankGPSampler(PARAMS), direction="minimize")
    study.optimize(objective, 40)
    assert study.best_value < 0.1


def test_the_process_finds_what_matters_among_many_dimensions_and_results():
    tree = make_space({f"p{index}": UNIT for index in range(20)}).tree
    rng, encoding = random.Random(0), Encoding(tree)
    points = [sample(tree, rng) for _ in range(1100)]
    inputs = Inputs.of(encoding, encoding.points(points))
    truth, unseen = np.sin([6 * point["p3"] for point in points]), np.arange(1000, 1100)
    for count, error in ((40, 0.3), (1000, 0.15)):
        seen = np.arange(count)
        results = Results(seen, 0 * seen, truth[seen])
        forecaster = Forecaster(encoding, 1)
        mean, before = forecaster.fit(inputs, results).predict(inputs.take(unseen))
        assert np.abs(mean - truth[1000:]).mean() < error
        forecast = forecaster.fit(inputs, results, pending=unseen[:1])
        same, after = forecast.predict(inputs.take(unseen))
        assert same == pytest.approx(mean)
        assert after[0] < before[0] / 2


def test_the_gradient_of_the_likelihood_against_finite_differences():
    encoding, rng = Encoding(make_space(PARAMS).tree), np.random.default_rng(0)
    features = encoding.features(encoding.snap(rng.random((20, 5))))
    settings, targets = rng.normal(size=11), rng.normal(size=20)

    def misfit(settings):
        return Kernel(encoding, settings).misfit(features, np.zeros((20, 20)), targets)

    expected = approx_fprime(settings, lambda each: misfit(each)[0], 1e-6)
    assert misfit(settings)[1] == pytest.approx(expected, rel=1e-3, abs=1e-3)


def test_log_improvement_against_the_integral():
    for z in (-4.0, 0.0, 2.0):
        integral = norm(z).expect(lambda gain: gain, lb=0)
        assert log_improvement(np.array([z]))[0] == pytest.approx(math.log(integral), rel=1e-4)
    assert (np.diff(log_improvement(np.linspace(-60, 5, 200))) > 0).all()
