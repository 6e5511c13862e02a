"""Steps, log scales of whole numbers, conditions, and other tools' spellings."""

import random
import re
import statistics
from typing import Annotated, Any

import pytest
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field

from trocar_spaces import load_space
from trocar_spaces.conditions import Allowed
from trocar_spaces.matching import carry_over
from trocar_spaces.syntax import parse_yaml
from trocar_spaces.tree import combinations, parse_params, sample, to_params
from trocar_spaces.validation import valid_default
from trocar_trainables import InputError


class Clip(BaseModel):
    min: float
    max: float = Field(le=1)


class Open:
    class Params(BaseModel):
        model_config = ConfigDict(extra="allow")
        rate: float = 0.1
        size: int = Field(8, alias="batch-size")
        width: Annotated[int, BeforeValidator(round)] = 8
        clip: Clip | None = None
        extras: dict[str, Any] = {}
        untyped: Any = None

    metrics = {"score": "max"}
    step = save = load = None


@pytest.fixture
def load(tmp_path):
    def load_text(params, *overrides):
        (tmp_path / "s.yaml").write_text(f"pipeline: {__name__}:Open\nparams: {{{params}}}")
        return load_space(tmp_path / "s.yaml", overrides)

    return load_text


def tree(text):
    return parse_params(parse_yaml(f"{{{text}}}", "the test"))


def values(space):
    return repr([choices["x"] for choices in combinations(space.tree)])


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ("{uniform: [0, 0.5], step: 0.1}", [0.0, 0.1, 0.2, 0.3, 0.4, 0.5]),
        ("{uniform: [-0.3, 0.7], step: 0.3}", [-0.3, 0.0, 0.3, 0.6]),
        ("{loguniform: [1e-5, 3e-5], step: 1e-5}", [1e-5, 2e-5, 3e-5]),
        ("{int: [16, 70], step: 16}", [16, 32, 48, 64]),
        ("{logint: [8, 24], step: 8}", [8, 16, 24]),
        ("{logint: [1, 4]}", [1, 2, 3, 4]),
    ],
)
def test_a_finite_range_has_clean_values(load, given, expected):
    space, rng = load(f"x: {given}"), random.Random(0)
    assert values(space) == values(load(f"x: {given}", "search.sampler=grid")) == repr(expected)
    assert space.trials == len(expected)
    assert sorted({sample(space.tree, rng)["x"] for _ in range(200)}) == expected
    node = space.tree.members["x"]
    assert [node.at(node.centre(value)) for value in expected] == expected


@pytest.mark.parametrize("step", ["", ", step: 16"])
def test_logint_is_even_on_a_log_scale(step):
    found, rng = tree(f"x: {{logint: [16, 1024]{step}}}"), random.Random(0)
    assert 110 < statistics.median(sample(found, rng)["x"] for _ in range(2000)) < 145


def test_overrides_change_a_step_and_a_kind(load):
    given = "x: {int: [2, 6], step: 2}"
    assert values(load(given, "params.x.step=4")) == "[2, 6]"
    assert values(load(given, "params.x.step=null")) == "[2, 3, 4, 5, 6]"
    assert values(load(given, "params.x.logint=[4, 8]")) == "[4, 6, 8]"
    assert values(load(given, "params.x.choice=[1, 5]")) == "[1, 5]"


def test_step_is_an_ordinary_key_elsewhere(load):
    space = load("x: {step: {int: [1, 2]}, gamma: 0.1}, y: {step: 3}", "params.y.step=4")
    assert to_params(space.tree, {"x.step": 2}) == {
        "x": {"step": 2, "gamma": 0.1},
        "y": {"step": 4},
    }


def test_a_trial_is_carried_over_only_onto_a_step():
    old = tree("x: {uniform: [0, 0.5], step: 0.1}")
    assert carry_over({"x": 0.3}, old, tree("x: {uniform: [-1, 1], step: 0.05}")) == {"x": 0.3}
    assert carry_over({"x": 0.3}, old, tree("x: {uniform: [0, 1], step: 0.2}")) is None


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ("x: {logint: [0, 4]}", "cannot start at 0. Start it above zero, or use `int`"),
        ("x: {logint: [1.5, 4]}", "takes whole numbers"),
        ("x: {int: [1, 4], step: 0.5}", "takes a whole `step`"),
        ("x: {int: [1, 4], step: 4}", "wider than the range"),
        ("x: {uniform: [0, 1], step: 0}", "above zero"),
        ("x: {uniform: [0, 1], step: 1e-300}", "too fine"),
        ("x: {uniform: [0, 1], q: 0.1}", "takes only a `step`"),
        ("x: {choice: [0, 1], step: 1}", "must stand alone"),
        ("batch-size: {loguniform: [16, 1024]}", "an integer. Write {logint: [16, 1024]}"),
        ("batch-size: {uniform: [8, 64], step: 8}", "Write {int: [8, 64], step: 8}"),
        ("rate: {min: 0.1, max: 1}", "params.rate: trocar does not read"),
        ("untyped: {values: [1, 2]}", "Write {choice: [1, 2]}"),
        ("a: {choice: [b, {name: c, d: {min: 1, max: 2}}]}", "params.a.c.d: "),
        ("variant: {choice: [{name: c, rate: {value: 1}}]}", "params.variant.c.rate: "),
        ("clip: {min: 0, max: 2}", "params.clip.max: Input should be less"),
    ],
)
def test_mistakes_are_named(load, params, message):
    with pytest.raises(InputError, match=re.escape(message)):
        load(params)


@pytest.mark.parametrize(
    ("theirs", "ours"),
    [
        ("{values: [adam, 'no']}", "{choice: [adam, 'no']}"),
        ("{value: 3}", "3"),
        ("{min: 0.1, max: 1}", "{uniform: [0.1, 1]}"),
        ("{min: 1, max: 9}", "{int: [1, 9]}"),
        ("{distribution: log_uniform_values, min: 0.001, max: 1}", "{loguniform: [0.001, 1]}"),
        ("{distribution: log_uniform, min: -2, max: 0}", "{loguniform: [0.135335, 1.0]}"),
        ("{distribution: q_uniform, min: 8, max: 64, q: 8}", "{int: [8, 64], step: 8}"),
        ("{distribution: beta, a: 1, b: 2}", "{uniform: [LOW, HIGH]}"),
        ("{low: 16, high: 64, log: true}", "{logint: [16, 64]}"),
        ("{type: float, low: 0, high: 1, step: 0.5, log: false}", "{uniform: [0, 1], step: 0.5}"),
        ("{type: categorical, choices: [a, b]}", "{choice: [a, b]}"),
        ("{_type: choice, _value: [1, 2]}", "{choice: [1, 2]}"),
        ("{_type: quniform, _value: [0, 1, 0.1]}", "{uniform: [0, 1], step: 0.1}"),
        ("{name: x, type: range, bounds: [0.1, 1], log_scale: true}", "{loguniform: [0.1, 1]}"),
        ("{parameterType: int, feasibleSpace: {min: '2', max: '5'}}", "{int: [2, 5]}"),
        ("{parameterType: categorical, feasibleSpace: {list: [a, b]}}", "{choice: [a, b]}"),
        ("{randint: [1, 5]}", "{int: [1, 5]}"),
        ("{lograndint: [1, 5]}", "{logint: [1, 5]}"),
        ("{quniform: [0, 1, 0.25]}", "{uniform: [0, 1], step: 0.25}"),
        ("{categorical: [a, b]}", "{choice: [a, b]}"),
        ("{grid_search: [1, 2]}", "{grid: [1, 2]}"),
        ("{unifrom: [0, 1], step: 0.5}", "{uniform: [0, 1], step: 0.5}"),
    ],
)
def test_another_tools_spelling_is_answered_with_ours(load, theirs, ours):
    with pytest.raises(InputError, match=re.escape(f"Write {ours}")):
        load(f"x: {theirs}")


@pytest.mark.parametrize(
    "params",
    [
        "clip: {min: 0, max: 1}",
        "extras: {logits: [1, 2]}",
        "extras: {clip: {min: 0, max: 1}}",
        "x: {choice: [{min: 0, max: 1}]}",
        "x: {min: 0, max: {uniform: [1, 2]}}",
        "x: {type: dropout, value: 0.1}, y: {name: a, value: 1}, z: {min: 0}, w: {}",
        "width: {loguniform: [16, 64]}",
    ],
)
def test_what_only_looks_like_a_mistake_is_kept(load, params):
    assert load(params).params == parse_yaml(f"{{{params}}}", "the test")


NAMED = """a: 0.1, b: 0.2, n: 6, batch: 2, size: 1, batch-size: 64, lambda: 2, on: true,
none_: null, opt: {lr: 0.5}, shape: [3, 4], loss: {choice: [dice, {name: ohem, kept: 3}]}"""


@pytest.mark.parametrize(
    ("condition", "is_met"),
    [
        ("a < b", True),
        ("a < b < 0.15", False),
        ("a + b == 0.3 and 0.3 % a == 0", True),
        ("-n % 4 == 2 and -n // 4 == -2 and n / 4 == 1.5", True),
        ("batch-size * lambda == 2 ** 7", True),
        ("batch - size == 1 and n-batch == 4 and n-1 == 5", True),
        ("opt.lr >= 5e-1 and shape.1 == 4 and shape == [3, 4]", True),
        ("loss in ['dice', 'a < b'] and n not in (1, 2)", True),
        ('not on or loss == "ohem"', False),
        ("none_ == null and on == true", True),
        ("none_ < 3", False),
        ("n / (size - 1) > 0", False),
        ("n ** 9 ** 9 ** 9 > 0", False),
        ("loss * 999999999999 == 'a'", False),
        # `loss.kept` belongs to an option that is not chosen.
        ("loss.kept > 5", True),
        ("not loss.ohem.kept > 5", True),
        ("loss.kept > 5 and a > b", False),
        ("(loss == 'ohem' and loss.kept > 5) or (loss == 'dice' and a > b)", False),
    ],
)
def test_what_a_condition_means(condition, is_met):
    assert Allowed(tree(NAMED), [condition]).broken({"loss": "dice"}) == [condition] * (not is_met)


@pytest.mark.parametrize(
    ("condition", "message"),
    [
        ("batch-sise < 3", "'sise', which is not under `params`"),
        ("opt.rl < 3", "did you mean 'opt.lr'"),
        ("loss == dice", "Text goes in quotes"),
        ("abs(a) < 1", "calls abs"),
        ("n(a) < 1", "cannot be read"),
        ("shape[0] < 1", "cannot be read"),
        ("a = b", "cannot be read"),
        ("a + b", "must compare"),
        ("", "cannot be read"),
        ("(" * 900 + "a" + ")" * 900, "cannot be read"),
        ("-" * 1900 + "a < 1", "conditions: "),
        ("a + " * 400 + "a < 1", "nested more than"),
        ("a < " + "9" * 5000, "longer than"),
    ],
    ids=lambda text: text[:20],
)
def test_a_faulty_condition_is_explained(condition, message):
    with pytest.raises(InputError, match=re.escape(message)):
        Allowed(tree(NAMED), [condition])


def test_conditions_that_nothing_meets_are_refused(load):
    params = "a: {int: [1, 4]}, b: {int: [1, 4]}"
    with pytest.raises(InputError, match=r"that meets `a > b \+ 3`"):
        load(params, "conditions=[a < 3, a > b + 3]")
    with pytest.raises(InputError, match="that meets them all"):
        load(params, "conditions=[a < b, b < a]")


def test_the_default_and_the_counts_follow_the_conditions(load):
    space = load("a: {int: [1, 99]}, b: {int: [1, 99]}", "conditions=a * b == 99 * 99")
    assert (space.trials, valid_default(space)) == (1, {"a": 99, "b": 99})
    assert space.model_dump()["conditions"] == ["a * b == 99 * 99"]
    assert "conditions" not in load("a: 1").model_dump()
