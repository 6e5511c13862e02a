from collections import Counter

import optuna
import pytest

from tests.launch.search.simulation import (
    UNIT,
    WITH_DEFAULTS,
    are_distinct,
    extend,
    make_record,
    run,
    scores_of,
)
from trocar.execution.plan import plan
from trocar.search.proposals import Proposer
from trocar.search.study import RankGPSampler

SAMPLERS = ["gp", "tpe", "random"]
CLASHING = {"a": {"choice": ["clash", "calm"]}, "b": {"choice": ["clash", "calm"]}}


def constant(params, epoch):
    return 1


def test_the_recipe_and_then_the_starting_points_come_first():
    starts = [{"x": 0.9, "head": "ocr"}, {"x": 0.5, "head": "fpn"}, {"x": 0.1}]
    record = make_record(
        {"x": UNIT, "head": {"choice": ["fpn", "ocr"]}},
        budget={"trials": 3, "epochs": 1},
        search={"start": starts},
    )
    run(record)
    assert [trial.choices for trial in record.trials] == [*starts[:2], {"x": 0.1, "head": "fpn"}]

    record = make_record(
        pipeline=WITH_DEFAULTS, budget={"trials": 2, "epochs": 1}, search={"start": [{"x": 0.9}]}
    )
    run(record)
    assert [trial.choices for trial in record.trials] == [{"x": 0.5}, {"x": 0.9}]


@pytest.mark.parametrize("sampler", SAMPLERS)
def test_a_finite_space_ends_when_its_valid_configurations_are_tried(sampler):
    record = make_record(
        CLASHING | {"n": {"int": [1, 4]}},
        budget={"trials": 5, "epochs": 3},
        search={"sampler": sampler},
    )
    run(record, constant)
    extend(record, trials=100)
    run(record, constant)
    assert len(record.trials) == 3 * 4
    assert are_distinct(record)
    assert not any(t.params["a"] == t.params["b"] == "clash" for t in record.trials)


@pytest.mark.parametrize("sampler", SAMPLERS)
def test_a_space_with_nothing_to_search_runs_once(sampler):
    record = make_record({"x": 0.3}, budget={"epochs": 4}, search={"sampler": sampler})
    run(record)
    assert [trial.epochs for trial in record.trials] == [4]


def test_a_grid_runs_each_valid_cell_once_in_full_and_with_the_same_draws():
    grid = {name: {"grid": node["choice"]} for name, node in CLASHING.items()}
    record = make_record(grid | {"x": UNIT}, budget={"epochs": 4})
    run(record, legs=1)
    run(record)
    assert [(t.params["a"], t.params["b"], t.epochs) for t in record.trials] == [
        ("clash", "calm", 4),
        ("calm", "clash", 4),
        ("calm", "calm", 4),
    ]
    assert len({trial.params["x"] for trial in record.trials}) == 1

    extend(record, trials=9)
    run(record)
    assert list(Counter(trial.params["x"] for trial in record.trials).values()) == [3, 3, 3]


def test_an_earlier_sweep_has_no_say_in_a_grid():
    grid = make_record({"x": {"grid": [0.1, 0.9]}}, search={"early_stopping": True})
    run(grid, legs=2)
    earlier = make_record(grid.space.params, budget={"epochs": 1})
    run(earlier)
    assert Proposer(grid, [earlier]).finals(scores_of(grid)) is None


@pytest.mark.parametrize("sampler", SAMPLERS)
def test_only_active_dimensions_are_chosen(sampler):
    loss = {"choice": ["lovasz", {"name": "ohem", "threshold": UNIT}]}
    record = make_record(
        {"x": UNIT, "loss": loss}, budget={"trials": 16, "epochs": 1}, search={"sampler": sampler}
    )
    run(record)
    for trial in record.trials:
        assert ("loss.ohem.threshold" in trial.choices) == (trial.choices["loss"] == "ohem")


STEPPED = {"x": {"uniform": [0, 0.4], "step": 0.1}, "n": {"logint": [8, 32], "step": 8}}


@pytest.mark.parametrize("sampler", [*SAMPLERS, "grid"])
def test_a_search_covers_exactly_the_steps_that_meet_the_conditions(sampler):
    record = make_record(
        STEPPED,
        conditions="x * 100 < n",
        budget={"trials": 50, "epochs": 1},
        search={"sampler": sampler, "start": [{"x": 0.4, "n": 8}]},
    )
    run(record)
    tops = {8: 1, 16: 2, 24: 3, 32: 4}
    expected = [(n, x) for n, top in tops.items() for x in [0.0, 0.1, 0.2, 0.3][:top]]
    assert repr(sorted((t.params["n"], t.params["x"]) for t in record.trials)) == repr(expected)
    assert record.space.trials == len(expected)


def test_a_condition_that_is_rarely_met_does_not_end_the_search():
    record = make_record(conditions="x < 0.0005", budget={"trials": 4, "epochs": 1})
    run(record)
    assert [trial.params["x"] < 0.0005 for trial in record.trials] == [True] * 4


def test_a_grid_runs_the_cells_in_which_some_draw_meets_the_conditions():
    params = {"x": UNIT, "least": {"grid": [2, 0, 0.95]}}
    record = make_record(params, conditions="x > least", budget={"epochs": 1})
    run(record)
    assert [trial.params["least"] for trial in record.trials] == [0, 0.95]
    assert plan(record.space) == "2 trials of up to 1 epoch"


def test_a_warm_start_learns_from_values_between_the_steps():
    earlier = make_record(budget={"trials": 12, "epochs": 1}, search={"sampler": "random"})
    run(earlier)
    record = make_record({"x": UNIT | {"step": 0.1}})
    for x in (0.1, 0.7):
        record.add_trial({"x": x}, 1)
    poor, good = Proposer(record, [earlier]).finals(scores_of(record))[0]
    assert good > poor + 0.5


def test_optuna_gets_clean_steps_from_the_sampler():
    def objective(trial):
        return trial.suggest_float("x", 0, 0.4, step=0.1) + trial.suggest_int("n", 1, 99, log=True)

    study = optuna.create_study(sampler=RankGPSampler(STEPPED | {"n": {"logint": [1, 99]}}))
    study.optimize(objective, n_trials=12)
    assert {trial.params["x"] for trial in study.trials} <= {0, 0.1, 0.2, 0.3, 0.4}
    assert study.best_params["n"] < 4
