"""The report's section "What matters most"."""

import random
import re

import pytest

from benchmarks.effect_error_rates import false_findings, power
from tests.launch.records import add, memory_record
from trocar.reporting.effects import FALSE_FINDINGS, analyses
from trocar.reporting.page import render
from trocar.storage.home import Home
from trocar_spaces.tree import combinations, sample
from trocar_trainables.runtime.failures import Failure

PARAMS = {
    "x": {"loguniform": [1e-4, 1]},
    "shape": {"choice": ["a", "b", "c"]},
    "ballast": {"int": [1, 9]},
}


def sweep(curve, trials=40, epochs=1, **keys):
    record, rng = memory_record(PARAMS, epochs, **keys), random.Random(0)
    for _ in range(trials):
        choices = sample(record.space.tree, rng)
        add(record, choices, *curve(choices, rng.gauss(0, 0.03)))
    return record


def section(record, tmp_path):
    return render([record], Home.at(tmp_path)).split("What matters most")[1].split("<h2>")[0]


def peak(choices, noise):
    return [0.29 + 0.2 * (1e-3 < choices["x"] < 0.1) + noise]


def test_an_optimum_in_the_middle_is_named_with_its_range(tmp_path):
    record = sweep(peak)
    (finding,) = analyses(record)[0].findings
    ((low, high),) = finding.best
    assert 1e-3 < low < 0.01 < high < 0.1
    assert finding.importance > 0.6
    page = section(record, tmp_path)
    assert re.findall("<strong>(.*?)</strong>", page) == ["x"]
    assert f"best at {low:.3g} to {high:.3g}" in page


def test_noise_names_nothing(tmp_path):
    page = section(sweep(lambda choices, noise: [noise]), tmp_path)
    assert "no parameter stands out from chance" in page
    assert "<strong>" not in page
    assert not any(name in page for name in ("shape", "ballast"))


def test_effects_are_taken_at_equal_epochs():
    def curve(choices, noise):
        # Ballast only looks good because those trials were trained for longer.
        return [0.2 * (choices["shape"] == "b") + noise, *[0.9, 0.9] * (choices["ballast"] > 4)]

    (finding,) = analyses(sweep(curve, 80, 3))[0].findings
    assert (finding.name, finding.best_text) == ("shape", "b")
    assert finding.importance == pytest.approx(0.9, abs=0.05)
    assert finding.fitted.max() - finding.fitted.min() == pytest.approx(0.2, abs=0.03)


def test_equal_options_are_both_best_and_a_large_effect_hides_no_small_one():
    record = sweep(lambda c, noise: [peak(c, noise)[0] - 5 * (c["shape"] == "c")])
    shape, x = analyses(record)[0].findings
    assert (shape.name, sorted(shape.best), x.name) == ("shape", [("a", "a"), ("b", "b")], "x")


def test_scores_without_noise_name_only_their_cause():
    (finding,) = analyses(sweep(lambda c, noise: [0.1 + 0.2 * (c["shape"] == "b")]))[0].findings
    assert (finding.best_text, finding.importance) == ("b", pytest.approx(1))


def test_the_best_of_a_minimised_objective_is_the_lowest():
    # The records' cost is `x` itself.
    finding = analyses(sweep(peak, objective="val/cost"))[0].findings[0]
    assert finding.name == "x"
    assert finding.best[-1][1] < 0.01


def test_diverging_counts_against_an_option():
    record = sweep(lambda choices, noise: [] if choices["shape"] == "c" else [noise])
    for trial in record.trials:
        if not trial.history:
            record.note(trial, target=1)
            record.set_failure(trial, Failure("diverged", "NaN"))
    (finding,) = analyses(record)[0].findings
    assert sorted(finding.best) == [("a", "a"), ("b", "b")]


def test_a_setting_without_effect_does_not_multiply_a_grids_evidence():
    record = memory_record({"shape": {"grid": list("abcd")}, "ballast": {"grid": [1, 2, 3]}})
    for cell in combinations(record.space.tree):
        add(record, cell, {"a": 0.51, "b": 0.53, "c": 0.5, "d": 0.52}[cell["shape"]])
    assert not analyses(record)[0].findings


def test_the_error_rates_in_a_short_simulation():
    # At the promised 4%, chance gives over twice that in 0.3% of simulations of this length.
    assert false_findings("cadis", "random", None, runs=200, seed=1) <= 2 * FALSE_FINDINGS
    found = power("cadis", "random", "parabola", size=3, second=2, runs=10, seed=1)
    assert found["named"] >= found["best range holds the optimum"] >= 0.8
