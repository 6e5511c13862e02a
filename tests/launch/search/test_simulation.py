import math
import subprocess
import sys
from itertools import groupby, pairwise

import pytest

from tests.launch.search.simulation import UNIT, rising
from trocar import InputError
from trocar.search import simulate

SPACE = {"params": {"x": UNIT}, "budget": {"epochs": 9}, "search": {"sampler": "random"}}


def test_the_curve_is_called_once_for_each_epoch_and_the_workers_take_turns():
    calls = []

    def curve(params, epoch):
        calls.append((params.pop("x"), epoch))
        return calls[-1][0]

    trials = simulate(SPACE, curve, workers=3, epochs=100)
    assert len(calls) == len(set(calls)) == sum(len(trial.scores) for trial in trials) == 100
    assert len(trials) > 20
    for trial in trials:
        own = [epoch for x, epoch in calls if x == trial.params["x"]]
        assert own == list(range(1, len(trial.scores) + 1))
    turns = [calls.index((calls[-1][0], e)) for e in range(1, calls[-1][1] + 1)]
    assert all(later - earlier >= 3 for earlier, later in pairwise(turns))


def test_it_ends_with_its_trials_or_its_grid():
    limited = simulate(SPACE | {"budget": {"epochs": 9, "trials": 5}}, rising, workers=2, epochs=99)
    assert (len(limited), max(len(trial.scores) for trial in limited)) == (5, 9)
    grid = simulate(SPACE | {"params": {"x": {"grid": [0.1, 0.2]}}}, rising, workers=4, epochs=99)
    assert [len(trial.scores) for trial in grid] == [9, 9]


def test_a_trial_that_cannot_pause_trains_in_one_go():
    calls = []

    def curve(params, epoch):
        calls.append(params["x"])
        return rising(params, epoch)

    trials = simulate(SPACE, curve, workers=1, epochs=150, pausing=False)
    assert [x for x, _ in groupby(calls)] == [trial.params["x"] for trial in trials]
    assert {len(trial.scores) for trial in trials[:-1]} == {1, 3, 9}


def test_a_score_that_is_not_finite_ends_its_trial():
    trials = simulate(SPACE, lambda p, e: math.nan if p["x"] > 0.5 else 1, workers=2, epochs=40)
    assert {(t.diverged, t.params["x"] > 0.5) for t in trials} == {(True, True), (False, False)}


@pytest.mark.parametrize(
    ("keys", "workers", "message"),
    [
        ({}, 0, "at least 1"),
        ({"budget": {"hours": 1}}, 1, "budget.hours: cannot be simulated"),
        ({"search": {"reduction": 1}}, 1, "search.reduction"),
        ({"params": {"x": {"uniform": [1, 0]}}}, 1, "x"),
    ],
)
def test_bad_input(keys, workers, message):
    with pytest.raises(InputError, match=message):
        simulate(SPACE | keys, rising, workers=workers, epochs=5)


def test_it_needs_only_a_plain_import_and_neither_torch_nor_ray():
    code = (
        "import sys, trocar; assert 'optuna' not in sys.modules\n"
        "space = {'params': {'x': {'uniform': [0, 1]}}}\n"
        "assert trocar.search.simulate(space, lambda p, e: p['x'], workers=2, epochs=20)\n"
        "assert not {'torch', 'ray'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
