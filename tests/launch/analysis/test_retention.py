"""Which checkpoints are kept, on records with chosen scores."""

import pytest

from tests.launch.records import add, start_record
from trocar.analysis.retention import checkpoints_to_keep, worth_keeping
from trocar_trainables.runtime.failures import Failure


@pytest.fixture
def record(lab):
    """Ten trials after one epoch, each better than the last. Only the first two are noisy."""
    lab.define(params={"x": {"uniform": [0, 1]}, "shape": {"choice": ["rising", "noisy"]}})
    record = start_record(lab)
    for index in range(10):
        add(record, {"x": index / 10, "shape": "noisy" if index < 2 else "rising"}, index / 10)
    return record


def test_the_leaders_and_the_completed_are_worth_keeping(record):
    assert worth_keeping(record) == {5, 6, 7, 8, 9}
    assert worth_keeping(record, without=[8, 9]) == {3, 4, 5, 6, 7}
    add(record, {"x": 0.5, "shape": "rising"}, 0, 0, 0)
    record.set_failure(record.trials[9], Failure("diverged", "loss is nan"))
    assert worth_keeping(record) == {4, 5, 6, 7, 8, 10}


def test_the_best_of_each_kind_is_worth_keeping(record, monkeypatch):
    monkeypatch.setattr(record.space.pipeline_class(), "ensemble_by", "shape", raising=False)
    record.begin_run(record.space, record.header.environments[-1])
    assert worth_keeping(record) == {1, 5, 6, 7, 8, 9}


def test_with_neither_the_kinds_nor_the_pipeline_the_best_of_every_choice_is_kept(record):
    record.update(kinds_by=None)
    assert worth_keeping(record) == {5, 6, 7, 8, 9}
    record.update(space=record.header.space | {"pipeline": "absent:Toy"})
    assert worth_keeping(record) == {1, 5, 6, 7, 8, 9}


def test_the_pareto_front_is_worth_keeping(lab):
    record = start_record(lab, "objective=[val/score, val/cost]")
    for score, cost in [(0.1, 0.1), (0.2, 0.9), *((0.5 + i / 100, 0.5) for i in range(5))]:
        add(record, {"x": cost}, score)
    assert worth_keeping(record) == {0, 2, 3, 4, 5, 6}


def test_the_record_alone_says_which_checkpoints_stay(record):
    record.update(space=record.header.space | {"pipeline": "absent:Toy"})
    add(record, {"x": 0.5, "shape": "rising"}, 0, 0.01, 0)
    record.set_failure(record.trials[9], Failure("diverged", "loss is nan"))
    record.give_up(record.trials[:1])
    assert checkpoints_to_keep(record) == {0: set(), 9: set(), 10: {2}}

    record.update(finished=True)
    assert checkpoints_to_keep(record) == {0: set(), 9: set(), 10: {2}}
    kept = {n: epochs for n, epochs in checkpoints_to_keep(record, range(11)).items() if epochs}
    assert kept == {4: {1}, 5: {1}, 6: {1}, 7: {1}, 8: {1}, 10: {2}}
