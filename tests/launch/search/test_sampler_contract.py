"""What every sampler must do, be it built in or a user's own."""

import random
from itertools import islice

import numpy as np
import pytest
from pydantic import ValidationError

from tests.launch.search.simulation import UNIT, are_distinct, make_record, make_space, run
from trocar.analysis.ranking import winner
from trocar.search.planner import Planner
from trocar.search.samplers import BUILT_IN, find_sampler
from trocar.search.scores import Scores
from trocar_spaces.space import SAMPLERS
from trocar_spaces.tree import Range, dimensions
from trocar_trainables import InputError

PARAMS = {
    "depth": {"int": [1, 4]},
    "width": {"choice": [8, 16, 64]},
    "loss": {"choice": ["dice", {"name": "ohem", "kept": {"int": [1, 3]}}]},
}


class Deepest:
    """Leaves all but one value open, and gives that as NumPy's type."""

    def __init__(self, space, earlier):
        pass

    def propose(self, observations, rng):
        while True:
            yield {"depth": np.int64(4)}


class TooDeep(Deepest):
    def propose(self, observations, rng):
        return [{"depth": 9}]


EVERY = pytest.mark.parametrize("sampler", [*BUILT_IN, f"{__name__}:Deepest"])


def curve(params, epoch):
    if params["width"] == 8 and params["depth"] % 2:
        return None if epoch == params["depth"] else 0
    return params["depth"] - 1 / epoch


def sweep(sampler, trials, params=PARAMS):
    return make_record(params, budget={"trials": trials, "epochs": 3}, search={"sampler": sampler})


def test_a_space_may_name_every_built_in_sampler():
    assert set(SAMPLERS) == set(BUILT_IN)


@EVERY
@pytest.mark.parametrize("legs", [0, 2, 14])
def test_candidates_lie_in_the_space_and_follow_from_the_generator(sampler, legs):
    record = sweep(sampler, 20)
    run(record, curve, workers=3, legs=legs)
    space, scores = record.space, Scores(record, record.space.rungs)
    observations = scores.observations(scores.failed)
    first, again = (
        list(islice(find_sampler(space)(space, []).propose(observations, random.Random(0)), 20))
        for _ in range(2)
    )
    assert first == again != []
    nodes = {node.name: (node, under) for node, under in dimensions(space.tree)}
    for choices in first:
        for name, value in choices.items():
            node, under = nodes[name]
            assert value in (
                np.arange(node.low, node.high + 1) if type(node) is Range else node.options
            )
            assert under.items() <= choices.items()


@EVERY
def test_a_finite_space_is_used_up_without_repeats(sampler):
    record = sweep(sampler, 100)
    run(record, curve, workers=3)
    assert len(record.trials) == 4 * 3 * 4
    assert are_distinct(record)
    assert (winner(record).params["depth"], winner(record).epochs) == (4, 3)


@EVERY
def test_a_resumed_sweep_proposes_what_an_unbroken_one_does(sampler):
    whole, broken = sweep(sampler, 13), sweep(sampler, 13)
    run(whole, curve, workers=1)
    while run(broken, curve, workers=1, legs=1):
        pass
    assert [t.choices for t in broken.trials] == [t.choices for t in whole.trials]


@pytest.mark.parametrize("sampler", ["gp", "tpe", "random"])
def test_a_widened_space_is_searched_with_the_earlier_trials_kept(sampler):
    def score(params, epoch):
        return params["x"] + (params["loss"] != "dice")

    narrow = {"x": UNIT, "loss": {"choice": ["dice"]}, "width": {"choice": [16, 32]}}
    record = sweep(sampler, 8, narrow)
    run(record, score)
    before = [dict(trial.choices) for trial in record.trials]
    wide = {"x": {"uniform": [-1, 3]}, "loss": PARAMS["loss"], "width": {"choice": [8, 16, 32]}}
    record.begin_run(sweep(sampler, 24, wide).space, record.header.environments[-1])
    run(record, score)
    assert [trial.choices for trial in record.trials[:8]] == before
    assert winner(record).choices["x"] > 1
    assert winner(record).choices["loss"] == "ohem"


def test_what_a_users_sampler_leaves_open_is_drawn():
    record = sweep(f"{__name__}:Deepest", 6)
    run(record, curve)
    assert {(type(t.params["depth"]), t.params["depth"]) for t in record.trials} == {(int, 4)}
    assert are_distinct(record)


def test_a_wrong_sampler_is_named():
    with pytest.raises(ValidationError, match="unknown sampler 'tep'"):
        make_space(search={"sampler": "tep"})
    with pytest.raises(InputError, match="cannot import the sampler 'absent:Sampler'"):
        Planner(sweep("absent:Sampler", 1))
    with pytest.raises(InputError, match="must be a class with a method `propose`"):
        Planner(sweep("random:Random", 1))
    with pytest.raises(InputError, match="proposed depth=9, which the space does not hold"):
        run(sweep(f"{__name__}:TooDeep", 1))
