import random

import pytest

from tests.launch.search.simulation import (
    UNIT,
    WITH_DEFAULTS,
    are_distinct,
    extend,
    make_record,
    make_space,
    rising,
    run,
    total_epochs,
)
from trocar.analysis.ranking import chosen_finalists, finalists, pareto_front, ranked, winner
from trocar.search.planner import Planner
from trocar_trainables.runtime.checkpoints import Epoch

RANDOM = {"sampler": "random", "reduction": 3}


def noisy(params, epoch):
    return rising(params, epoch) + random.Random(f"{params} {epoch}").gauss(0, 0.03)


def train(record, trial, *scores):
    for score in scores:
        record.add_epoch(trial, trial.epochs + 1, Epoch({"score": score}, 1, 0), 0)


def paused(record, *scores):
    trial = record.add_trial({"x": len(record.trials) / 100}, len(scores))
    train(record, trial, *scores)
    return trial


@pytest.mark.parametrize(
    ("search", "expected"),
    [
        ({"reduction": 3}, [1, 3, 9, 27, 50]),
        ({"first_rung": 5, "reduction": 3}, [5, 15, 45, 50]),
        ({"first_rung": 60}, [50]),
        ({"early_stopping": False}, [50]),
    ],
)
def test_rungs(search, expected):
    assert make_space(search=search).rungs == expected


def test_the_best_of_three_is_promoted():
    record = make_record(search=RANDOM)
    trials = [paused(record, score) for score in (0.1, 0.3, 0.2)]
    planner = Planner(record)
    assert planner.next_leg([]) is trials[1]
    assert trials[1].target == 3
    assert planner.next_leg([1]).number == 3


@pytest.mark.parametrize("workers", [1, 2, 5])
@pytest.mark.parametrize("sampler", ["gp", "tpe", "random"])
def test_a_sweep_starts_its_budget_and_finishes_its_leader(sampler, workers):
    record = make_record(budget={"trials": 14, "epochs": 10}, search={"sampler": sampler})
    run(record, noisy, workers=workers)
    assert len(record.trials) == 14
    assert are_distinct(record)
    assert winner(record).epochs == 10
    assert run(record, noisy) == []


def test_small_sweeps_spend_about_what_synchronous_halving_would():
    spent = []
    for seed in range(10):
        record = make_record(budget={"trials": 12, "epochs": 9}, search=RANDOM | {"seed": seed})
        run(record, noisy)
        spent.append(total_epochs(record))
    assert sum(spent) / len(spent) <= 1.2 * (12 * 1 + 4 * 2 + 1 * 6)


def test_ties_do_not_multiply_promotions():
    record = make_record(budget={"trials": 27, "epochs": 9}, search=RANDOM)
    run(record, lambda params, epoch: 0.5, workers=4)
    assert sorted(trial.epochs for trial in record.trials) == [1] * 18 + [3] * 6 + [9] * 3


def test_no_trial_that_was_out_of_reach_is_promoted():
    record, out_of_reach = make_record(budget={"trials": 90}, search=RANDOM), set()
    while legs := run(record, lambda p, e: noisy(p, e) if e > 4 else 0, workers=1, legs=25):
        assert not out_of_reach & {trial for _, trial, _ in legs}
        out_of_reach |= {place.trial for place in Planner(record).queue([]) if not place.in_reach}
    assert out_of_reach


def test_ever_better_trials_are_not_all_promoted():
    record = make_record(budget={"trials": 60, "epochs": 3}, search=RANDOM)
    for score in range(30):
        paused(record, score)
    for trial in record.trials[:10]:
        record.note(trial, target=3)
        train(record, trial, 0, 0)
    planner, busy = Planner(record), []
    while (trial := planner.next_leg(busy)).epochs:
        busy.append(trial.number)
    assert busy == [29, 28, 27, 26, 25]


def test_a_leader_does_not_wait_for_a_weaker_trial():
    record = make_record(budget={"trials": 6, "epochs": 9}, search=RANDOM)
    leader, second = paused(record, 0.6, 0.7, 0.8), paused(record, 0.5)
    for score in (0.1, 0.2, 0.3, 0.4):
        paused(record, score)
    planner = Planner(record)
    assert planner.next_leg([]) is second
    assert planner.next_leg([second.number]) is leader


def test_a_leader_waits_for_a_trial_that_was_ahead_of_it():
    record = make_record(budget={"trials": 3, "epochs": 9}, search=RANDOM)
    paused(record, 0.4, 0.7, 0.8)
    paused(record, 0.1)
    rival = paused(record, 0.5)
    planner = Planner(record)
    assert planner.next_leg([]) is rival
    assert planner.next_leg([rival.number]) is None


def test_an_early_peak_that_leads_is_finished_too():
    record = make_record(budget={"trials": 9, "epochs": 9}, search=RANDOM)
    peak = paused(record, 0.9, 2.0, 0.1)
    run(record)
    assert winner(record) is peak
    assert peak.epochs == 9


@pytest.mark.parametrize("sampler", ["gp", "random"])
def test_a_new_planner_after_every_leg_decides_the_same(sampler):
    keys = {"budget": {"trials": 9, "epochs": 9}, "search": {"sampler": sampler}, "confirm": {}}
    whole, broken = make_record(**keys), make_record(**keys)
    run(whole, noisy, workers=1)
    while run(broken, noisy, workers=1, legs=1):
        pass
    assert [(t.choices, t.epochs, t.seed) for t in broken.trials] == [
        (t.choices, t.epochs, t.seed) for t in whole.trials
    ]


def test_legs_cut_off_by_a_kill_are_carried_on_first():
    record = make_record(budget={"trials": 20, "epochs": 9}, search=RANDOM)
    run(record, workers=4, legs=9)
    owed = {trial: trial.target for trial in record.trials if trial.epochs < trial.target}
    assert len(owed) == 3
    assert {trial: target for _, trial, target in run(record, workers=4)[:3]} == owed


def test_an_extension_promotes_stopped_trials_and_repeats_nothing():
    record = make_record(budget={"trials": 5, "epochs": 9}, search=RANDOM)
    run(record)
    before = total_epochs(record)
    extend(record, trials=30)
    run(record, lambda params, epoch: -1)
    assert len(record.trials) == 30
    assert are_distinct(record)
    assert sum(trial.epochs for trial in record.trials[:5]) > before


def test_a_slow_starter_goes_on_once_longer_trials_have_shown_that_it_pays():
    def curve(x):
        return [1 - x, 1, 1 + x]

    def promoted(sampler):
        record = make_record(budget={"epochs": 3}, search={"sampler": sampler})
        for x in (0.1, 0.3, 0.5, 0.7):
            train(record, record.add_trial({"x": x}, 3), *curve(x))
        for x in (0.05, 0.15, 0.2, 0.25, 0.35, 0.4, 0.45, 0.55, 0.6, 0.65, 0.75):
            train(record, record.add_trial({"x": x}, 1), curve(x)[0])
        return Planner(record).next_leg([]).choices["x"]

    assert promoted("random") == 0.05
    assert promoted("gp") >= 0.6


def test_an_earlier_sweep_has_a_say_in_promotion_until_it_proves_wrong():
    earlier = make_record(budget={"trials": 30, "epochs": 3}, search=RANDOM | {"first_rung": 1})
    for step in range(20):
        train(earlier, earlier.add_trial({"x": step / 20}, 3), step % 3 / 10, 0, 1 + step / 20)

    def promoted(earlier, finished=()):
        record = make_record(budget={"epochs": 3})
        for x in finished:
            train(record, record.add_trial({"x": x}, 3), 0.4, 0.4, 0.9 - x / 2)
        early = {0.3: 0.51, 0.8: 0.5, 0.5: 0.1} | {x + 0.01: 0.1 for x in finished}
        for x, score in (early | {x + 0.02: 0.1 for x in finished}).items():
            train(record, record.add_trial({"x": x}, 1), score)
        return Planner(record, earlier).next_leg([]).choices["x"]

    assert (promoted([]), promoted([earlier])) == (0.3, 0.8)
    assert promoted([earlier], finished=[0.05, 0.2, 0.4, 0.6, 0.7, 0.9]) == 0.3


def test_a_trial_that_diverges_is_replaced():
    def curve(params, epoch):
        return None if params["x"] > 0.5 and epoch == 2 else params["x"]

    record = make_record(budget={"trials": 12, "epochs": 9}, search=RANDOM)
    run(record, curve)
    tried = [trial.choices["x"] for trial in record.trials]
    assert winner(record).choices["x"] == max(x for x in tried if x <= 0.5) < max(tried)
    assert winner(record).epochs == 9


def test_a_failure_that_is_cleared_is_tried_again():
    record = make_record(budget={"trials": 1, "epochs": 3})
    run(record, lambda params, epoch: None)
    planner = Planner(record)
    record.set_failure(record.trials[0], None)
    assert planner.next_leg([]) is record.trials[0]


def test_lower_is_better_for_a_loss():
    record = make_record(objective="loss", budget={"trials": 9, "epochs": 9}, search=RANDOM)
    run(record, lambda params, epoch: {"loss": params["x"] + 1 / epoch})
    assert min(record.trials, key=lambda trial: trial.choices["x"]).epochs == 9


def test_finalists_are_finished_and_then_repeated():
    confirm = {"finalists": 3, "seeds": 2}
    record = make_record(budget={"trials": 10, "epochs": 9}, search=RANDOM, confirm=confirm)
    run(record, noisy, workers=3)
    assert [trial.epochs for trial in ranked(record.searched, record.goal)[:3]] == [9] * 3
    assert len(record.repeats) == 6
    assert len(finalists(record)) == 3
    before = chosen_finalists(record)
    extend(record, trials=13)
    run(record, noisy, workers=3)
    assert len(record.searched) == 13
    assert {finalist.trial for finalist in finalists(record)} == {
        *before,
        *chosen_finalists(record),
    }


def test_a_finalist_that_cannot_be_displaced_is_repeated_while_another_finishes():
    confirm = {"finalists": 2, "seeds": 2}
    record = make_record(budget={"trials": 3, "epochs": 3}, search=RANDOM, confirm=confirm)
    first, _, last = (
        paused(record, 0.1, 0.1, 0.9),
        paused(record, 0.1, 0.1, 0.2),
        paused(record, 0.3),
    )
    planner, busy = Planner(record), []
    while trial := planner.next_leg(busy):
        busy.append(trial.number)
    assert busy[0] == last.number
    assert [repeat.confirms for repeat in record.repeats] == [first.number] * 2


def test_the_ends_and_the_middle_of_a_front_are_trained_in_full():
    def curve(params, epoch):
        return {"score": params["x"] * params["y"] * (1 - 0.5**epoch), "latency": params["x"]}

    record = make_record(
        {"x": UNIT, "y": UNIT},
        objective=["score", "latency"],
        budget={"trials": 40, "epochs": 9},
        search=RANDOM,
    )
    run(record, curve)
    front = pareto_front(record)
    assert front[0].epochs == front[-1].epochs == 9
    assert any(trial.epochs == 9 for trial in front[1:-1])
    assert total_epochs(record) < 40 * 9 / 2


def test_trials_that_break_a_constraint_are_passed_over():
    record = make_record(
        constraints={"latency": {"max": 0.6}}, budget={"trials": 18, "epochs": 9}, search=RANDOM
    )
    run(record, lambda params, epoch: {"score": params["x"] * epoch, "latency": params["x"]})
    allowed = [trial for trial in record.trials if trial.choices["x"] <= 0.6]
    assert winner(record) is max(allowed, key=lambda trial: trial.choices["x"])
    assert all(trial in allowed for trial in record.trials if trial.epochs == 9)


@pytest.mark.parametrize("workers", [1, 4])
@pytest.mark.parametrize("confirm", [None, {"finalists": 2, "seeds": 2}])
def test_hours_end_near_the_budget_with_the_leaders_finished(confirm, workers):
    record = make_record(budget={"hours": 0.1, "epochs": 20}, search=RANDOM, confirm=confirm)
    timing = {"workers": workers, "seconds": lambda params: 1.5 + params["x"]}
    run(record, noisy, **timing)
    assert 0.92 * 360 < record.seconds < 1.05 * 360
    assert winner(record).epochs == 20
    assert len(finalists(record)) == (2 if confirm else 0)
    assert run(record, noisy, **timing) == []


def test_ample_hours_change_nothing():
    def spent(seed, **hours):
        budget = {"trials": 8, "epochs": 9, **hours}
        record = make_record(budget=budget, search=RANDOM | {"seed": seed})
        run(record, noisy, workers=3)
        return [trial.epochs for trial in record.trials]

    assert all(spent(seed) == spent(seed, hours=1) for seed in range(5))


@pytest.mark.parametrize("search", [{}, {"first_rung": 3}, {"early_stopping": False}])
def test_tiny_hours_still_give_one_finished_trial(search):
    record = make_record(budget={"hours": 1e-6, "epochs": 9}, search=search)
    run(record, workers=1)
    assert [trial.epochs for trial in record.trials] == [9]


def test_hours_that_ran_out_during_the_start_still_give_a_result():
    record = make_record(pipeline=WITH_DEFAULTS, budget={"hours": 1e-6, "epochs": 9})
    record.update(seconds=5)
    run(record, lambda params, epoch: None if params["x"] == 0.5 else 1, workers=3)
    assert [trial.epochs for trial in record.trials] == [0, 9]


def test_spent_hours_do_not_chase_a_result_for_ever():
    record = make_record(budget={"hours": 1e-6}, search=RANDOM)
    run(record, lambda params, epoch: None)
    assert len(record.trials) == 20
