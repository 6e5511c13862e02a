from collections import Counter

import pytest

from tests.launch.search.simulation import UNIT, are_distinct, extend, make_record, run
from trocar.search.proposals import Proposer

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

    record = make_record(budget={"trials": 2, "epochs": 1}, search={"start": [{"x": 0.9}]})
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
    assert Proposer(grid, [earlier]).hints([]) is None


@pytest.mark.parametrize("sampler", SAMPLERS)
def test_only_active_dimensions_are_chosen(sampler):
    loss = {"choice": ["lovasz", {"name": "ohem", "threshold": UNIT}]}
    record = make_record(
        {"x": UNIT, "loss": loss}, budget={"trials": 16, "epochs": 1}, search={"sampler": sampler}
    )
    run(record)
    for trial in record.trials:
        assert ("loss.ohem.threshold" in trial.choices) == (trial.choices["loss"] == "ohem")
