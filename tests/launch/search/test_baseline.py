"""The trials that train to full length whatever they score."""

from tests.launch.search.simulation import WITH_DEFAULTS, extend, make_record, run
from trocar.analysis.ranking import finalists, winner

POOR = {"start": [{"x": 0.01}], "sampler": "random"}


def test_a_poor_baseline_is_finished_and_confirmed_beside_the_finalists():
    confirm = {"finalists": 2, "seeds": 2}
    record = make_record(budget={"trials": 12, "epochs": 9}, search=POOR, confirm=confirm)
    run(record)
    assert (record.baseline.number, record.baseline.choices) == (0, {"x": 0.01})
    assert (record.baseline.epochs, len(record.searched), len(record.repeats)) == (9, 12, 6)
    assert finalists(record)[-1].trial is record.baseline


def test_the_defaults_come_before_a_starting_point():
    record = make_record(pipeline=WITH_DEFAULTS, budget={"trials": 3, "epochs": 3}, search=POOR)
    run(record)
    assert [trial.choices["x"] for trial in record.trials[:2]] == [0.5, 0.01]
    assert record.header.pinned == [record.baseline.number] == [0]


def test_a_first_starting_point_becomes_the_baseline_even_if_the_budget_is_spent():
    record = make_record(budget={"trials": 3, "epochs": 3})
    run(record)
    assert record.baseline is None
    record.update(space=record.header.space | {"search": POOR})
    run(record)
    assert (record.baseline.number, record.baseline.epochs) == (3, 3)


def test_the_hours_do_not_cut_the_baseline_short():
    record = make_record(budget={"hours": 2 / 3600, "epochs": 9}, search=POOR)
    run(record, workers=1)
    assert [trial.epochs for trial in record.trials] == [9]


def test_an_added_trial_comes_first_and_costs_the_search_none():
    record = make_record(budget={"trials": 3, "epochs": 9}, search={"sampler": "random"})
    run(record)
    record.pin(added := record.add_trial({"x": 0.0}, 0))
    record.update(added=[added.number])
    extend(record, trials=5)
    assert run(record)[0][1:] == (added, 9)
    assert len(record.searched) == 6


def test_if_the_leader_is_stopped_another_is_finished():
    record = make_record(budget={"trials": 3, "epochs": 9}, search={"sampler": "random"})
    run(record, workers=1, legs=3)
    record.stop(leader := winner(record))
    run(record)
    assert (leader.epochs, winner(record).epochs) == (1, 9)
