import functools
from pathlib import Path
from typing import Any

import pytest
from pydantic import BaseModel, Field, model_validator

import trocar
from tests.toy import Toy, ToyParams
from trocar_spaces import load_space, shipped_spaces
from trocar_spaces.syntax import dump_yaml, parse_yaml
from trocar_spaces.tree import combinations, count, to_params
from trocar_trainables import InputError


class Decay(BaseModel):
    factor: float = 0.9


class Params(BaseModel):
    rate: float = 1e-4
    depth: int = 2
    loss: Any = "lovasz"
    weights: Path | None = None
    decay: Decay = Decay()
    decays: list[Decay] | None = None


class Anything:
    Params = Params
    metrics = {"val/score": "max", "val/iou/*": "max", "val/loss": "min"}
    step = save = load = None


@pytest.fixture
def load(tmp_path, monkeypatch):
    (tmp_path / "spaces").mkdir()
    monkeypatch.chdir(tmp_path)

    def load_text(text, *overrides, encoding="utf-8"):
        file = tmp_path / "spaces" / "mine.yaml"
        file.write_bytes(f"pipeline: {__name__}:Anything\n{text}\n".encode(encoding))
        return load_space(file, overrides)

    return load_text


def configurations(space):
    return [to_params(space.tree, choices) for choices in combinations(space.tree)]


def test_what_is_left_out_has_a_default(load):
    space = load("params:\n  # rate: 1\n")
    assert (space.name, space.objective, space.trials) == ("mine", ["val/score"], 1)


def test_values_mean_what_people_mean(load):
    space = load(
        "name: 2024\nparams: {rate: 1e-4, loss: {choice: [no, none, off, null, 007, 1:30]}}"
    )
    assert space.name == "2024"
    assert [params["loss"] for params in configurations(space)] == [
        "no",
        "none",
        "off",
        None,
        "007",
        "1:30",
    ]
    assert configurations(space)[0]["rate"] == 0.0001


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_files_from_windows(load, encoding):
    space = load("name: e\u0301té\r\nbudget:\r\n  epochs: 3\r", encoding=encoding)
    assert (space.name, space.budget.epochs) == ("été", 3)


def test_nesting_makes_a_parameter_conditional(load):
    space = load("params: {loss: {choice: [lovasz, {name: ohem, kept: {int: [1, 2]}}]}}")
    assert list(combinations(space.tree)) == [
        {"loss": "lovasz"},
        {"loss": "ohem", "loss.ohem.kept": 1},
        {"loss": "ohem", "loss.ohem.kept": 2},
    ]
    assert configurations(space)[2] == {"loss": {"name": "ohem", "kept": 2}}


def test_a_grid_runs_every_combination_at_full_length(load):
    space = load(
        "params: {depth: {grid: [1, 2, 3]}, loss: {grid: [a, b]}, rate: {uniform: [0, 1]}}"
    )
    assert (space.trials, space.early_stopping) == (6, False)
    assert load("search: {sampler: grid}\nparams: {depth: {int: [1, 4]}}").trials == 4


VARIANTS = """
params:
  depth: 9
  variant: {grid: [{name: small, depth: 1, rate: 0.1}, {name: plain, rate: 0.2}]}
"""


def test_a_variant_ties_parameters_together(load):
    assert configurations(load(VARIANTS)) == [{"depth": 1, "rate": 0.1}, {"depth": 9, "rate": 0.2}]
    assert {params["depth"] for params in configurations(load(VARIANTS, "params.depth=5"))} == {5}


def test_overrides_replace_what_the_file_has(load):
    space = load(
        "data: {ignore: [1, 2]}\nparams: {rate: {loguniform: [1e-5, 1]}, loss: ohem}",
        *("name=second", "data.ignore=[11]", "budget.trials=80"),
        *("params.rate=1e-4", "params.loss.threshold=0.6"),
    )
    assert (space.name, space.data, space.budget.trials) == ("second", {"ignore": [11]}, 80)
    assert configurations(space) == [{"rate": 1e-4, "loss": {"name": "ohem", "threshold": 0.6}}]


def test_the_last_override_wins(load):
    assert load("", "params={depth: 1}", "params.depth=2", "params={depth: 3}").params == {
        "depth": 3
    }


def test_an_override_leaves_an_alias_alone(load):
    space = load("data: {a: &same {x: 1}, b: *same}", "data.a.x=2")
    assert space.data == {"a": {"x": 2}, "b": {"x": 1}}


def test_paths_are_relative_to_where_they_were_written(load, tmp_path):
    text = "data: {root: frames}\nparams: {weights: {choice: [a.pt, null]}, loss: a.pt}"
    space = load(text)
    assert space.data["root"] == str(tmp_path / "spaces/frames")
    assert configurations(space)[0] == {"weights": str(tmp_path / "spaces/a.pt"), "loss": "a.pt"}
    space = load(text, "data.root=../my frames #2", "params.weights=b.pt")
    assert space.data["root"] == str(tmp_path.parent / "my frames #2")
    assert space.params["weights"] == str(tmp_path / "b.pt")


def test_the_default_configuration_is_the_pipelines_where_the_space_holds_it(load):
    space = load(
        "params: {rate: {loguniform: [1e-5, 1]}, depth: {int: [5, 7]}, loss: {choice: [a, lovasz]}}"
    )
    assert space.default_choices() == {"rate": 1e-4, "depth": 6, "loss": "lovasz"}


def test_an_objective_takes_the_pipelines_direction(load):
    goal = load("objective: [val/loss, val/iou/Capsulorhexis (CCC)]").goal
    assert goal.directions == {"val/loss": "min", "val/iou/Capsulorhexis (CCC)": "max"}


BOMB = "a: &a [1, 1, 1, 1, 1, 1, 1, 1, 1]\n" + "".join(
    f"{new}: &{new} [{', '.join([f'*{old}'] * 9)}]\n"
    for old, new in zip("abcdefgh", "bcdefghi", strict=True)
)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("name: a\nname: b", "line 3: 'name' is already set on line 2"),
        ("budgte: {}", "unknown key 'budgte': did you mean 'budget'"),
        ("budget: {trails: 3}", "did you mean 'trials'"),
        ("budget: {trials: 0}", r"budget.trials: .*greater than 0 \(got 0\)"),
        ("params: {rat: 1}", "did you mean 'rate'"),
        ("params: {decay: {facter: 1}}", "did you mean 'factor'"),
        ("params: {decays: [{facter: 1}]}", "did you mean 'factor'"),
        ("params: {loss: {name:ohem}}", "needs a space after its colon"),
        ("params: {rate: {logunifrom: [1, 2]}}", "did you mean 'loguniform'"),
        ("params: {rate: {uniform: [2, 1]}}", r"reversed. Write \[1, 2\]"),
        ("params: {rate: {loguniform: [0, 1]}}", "cannot start at 0"),
        ("params: {rate: {uniform: [1]}}", "two numbers"),
        ("params: {rate: {choice: []}}", "list of options"),
        ("params: {rate: {choice: [1, 1]}}", "listed twice"),
        ("params: {rate: {choice: [1, fast]}}", "params.rate: .*'fast'"),
        ("params: {depth: {uniform: [1, 2]}}", "params.depth: .*integer"),
        ("params: {loss: {choice: [a, {name: b, c: {grid: [1, 2]}}]}}", "inside a choice"),
        ("params: {loss: {choice: [a], c: 1}}", "must stand alone"),
        (
            "search: {start: [{depth: 9}]}\nparams: {depth: {int: [1, 2]}}",
            "params.depth does not hold",
        ),
        ("objective: val/scor", "did you mean 'val/score'"),
        ("resources: {gpus: 1.5}", "fraction from 0.01 to 1"),
        ("name: ../up", "must start with a letter"),
        ("params:\n\trate: 1", "Use spaces"),
        ("name:\xa0a\nbudget: {}", "no-break spaces"),
        ("data: !!python/object/apply:os.getcwd []", "not supported"),
        ("data: &loop [*loop]", "nested more than"),
        pytest.param("data: " + "[" * 5000, "nested more than", id="deep"),
        pytest.param(BOMB, "more than 10,000 values", id="bomb"),
        pytest.param("#" * 300_000, "larger than 256 KiB", id="large"),
        pytest.param(
            f"params: {{loss: {[{'int': [1, 2]}] * 201}}}", "more than 200 searched", id="wide"
        ),
        pytest.param(
            f"params: {{loss: {[{'grid': [1, 2]}] * 14}}}", "over 10,000 cells", id="grid"
        ),
    ],
)
def test_mistakes_are_named(load, text, message):
    with pytest.raises(InputError, match=rf"mine\.yaml.*{message}"):
        load(text)


def test_all_mistakes_come_at_once(load):
    with pytest.raises(InputError) as caught:
        load("objective: nothing\nparams: {rate: fast, depth: deep}")
    assert len(caught.value.problems) == 3


def test_unknown_names(load):
    with pytest.raises(InputError, match="did you mean 'demo'"):
        load_space("dmeo")
    with pytest.raises(InputError, match="not an override"):
        load("", "budget.trials")
    with pytest.raises(InputError, match="cannot import the pipeline 'absent:Thing'"):
        load("", "pipeline=absent:Thing")


def test_text_that_looks_like_a_number_survives_writing():
    document = {"a": ["1e3", "no", "007", 1e-5, 10, "", None, "a: b"]}
    assert parse_yaml(dump_yaml(document), "text") == document


@pytest.mark.parametrize("name", shipped_spaces())
def test_shipped_spaces_are_valid(name):
    space = load_space(name, [] if name.startswith("demo") else ["data.root=somewhere"])
    assert space.name == name
    assert count(space.tree) > 1
    assert shipped_spaces()[name].read_text().startswith("# ")


@pytest.mark.parametrize(
    "overrides",
    [
        ["params" + ".a" * 5000 + "=1"],
        ["params.loss=" + "[" * 5000],
        {"params.loss": functools.reduce(lambda inner, _: {"a": [inner]}, range(2500), 1)},
    ],
    ids=["key", "value", "mapping"],
)
def test_a_very_deep_override_is_refused_in_a_line(overrides):
    with pytest.raises(InputError, match="nested more than 24 deep") as refusal:
        load_space("demo", overrides)
    assert len(str(refusal.value)) < 200


@pytest.mark.parametrize(
    ("space", "overrides", "message"),
    [
        ("demo", ["resources.gpus=2"], "uses 1 at most"),
        ("demo-reports", ["resources.gpus=2"], "uses 1 at most"),
        ("demo", ["resources.gpus=0.5", "constraints={latency_ms: {max: 9}}"], "shared GPU"),
    ],
)
def test_gpus_that_would_idle_or_skew_a_time_are_refused(space, overrides, message):
    with pytest.raises(InputError, match=message):
        load_space(space, overrides)


class WindowParams(ToyParams):
    low: float = 0.2
    high: float = 0.4
    dropout: float = Field(0, lt=1)

    @model_validator(mode="after")
    def _check(self):
        if self.x < 0:
            raise ValueError(f"x is {self.x}, and must not be negative")
        if self.low >= self.high:
            raise ValueError(f"low is {self.low}, and must be below high, which is {self.high}")
        return self


class Window(Toy):
    Params = WindowParams


@pytest.fixture
def window(tmp_path):
    def write(params):
        file = tmp_path / "window.yaml"
        file.write_text(f"pipeline: {__name__}:Window\nbudget: {{epochs: 1}}\nparams: {{{params}}}")
        return file

    return write


@pytest.mark.parametrize(
    "params",
    [
        "low: {uniform: [0, 1]}, high: {uniform: [0, 1]}",
        "low: {uniform: [0, 1]}, high: 0.5",
        "low: {uniform: [1, 2]}, high: {uniform: [1, 2]}",
        "low: {uniform: [0, 1]}, high: {uniform: [0.9, 0.95]}",
        "low: {loguniform: [1e-5, 1]}, high: {loguniform: [1e-5, 1e-4]}",
        "low: {int: [1, 2]}, high: {int: [1, 2]}",
        "low: {choice: [3, 2, 1]}, high: {choice: [1, 2, 3]}",
        "low: {grid: [1, 3]}, high: {grid: [2, 4]}",
        "variant: {choice: [{name: a}, {name: b, low: {int: [1, 3]}, high: {int: [1, 3]}}]}",
    ],
)
def test_a_space_needs_only_some_valid_combinations(window, params, tmp_path):
    trained = trocar.train(window(params), home=tmp_path / "home")["params"]
    assert trained.get("low", 0) < trained.get("high", 1)


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ("low: {uniform: [2, 3]}, high: {uniform: [0, 1]}", "must be below high"),
        ("low: {choice: [0.1, 1]}, high: 0.5", "must be below high"),
        ("low: {int: [1, 4]}, high: {int: [1, 4]}, dropout: {uniform: [0, 1]}", "params.dropout"),
        ("low: {int: [1, 4]}, high: {int: [1, 4]}, x: {choice: [-1, 1]}", "not be negative"),
        ("low: {int: [1, 4]}, high: {choice: [2, 3, tall]}", "params.high: .*'tall'"),
    ],
)
def test_a_value_that_is_wrong_by_itself_is_still_refused(window, params, message):
    with pytest.raises(InputError, match=message):
        load_space(window(params))
