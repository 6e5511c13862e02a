"""Which ends of ranges are pointed out, and whether the override that is offered works."""

import shlex
from typing import Any

import optuna
import pytest
import yaml
from pydantic import BaseModel, Field, field_validator

from tests.launch.records import add
from tests.toy import Toy
from trocar.analysis.edges import edge_lines, edges
from trocar.store.header import Environment
from trocar.store.record import Record
from trocar_spaces import load_space
from trocar_spaces.tree import dimensions


class Bounded(Toy):
    class Params(BaseModel):
        x: float = 0
        dropout: float = Field(0, ge=0, lt=1)
        momentum: float = Field(0.9, ge=0.5, le=0.99)
        depth: int = Field(1, le=6)
        loss: Any = None
        period: float = 1

        @field_validator("period")
        def _as_frequency(cls, period):  # noqa: N805
            return 1 / period


@pytest.fixture
def sweep(tmp_path):
    """Builds a record whose trials lie evenly along the range `name`, scored by their position."""

    def build(params, name, score, trials=11, **choices):
        document = {"pipeline": f"{__name__}:Bounded", "budget": {"epochs": 1}, "params": params}
        (tmp_path / "space.yaml").write_text(yaml.safe_dump(document))
        space = load_space(tmp_path / "space.yaml")
        record = Record.create(optuna.storages.InMemoryStorage(), space)
        node = ranges(space)[name]
        for value in dict.fromkeys(node.at(i / (trials - 1)) for i in range(trials)):
            add(record, space.complete(choices | {name: value}), score(node.position(value)))
        return record

    return build


def ranges(space):
    return {node.name: node for node, _ in dimensions(space.tree)}


def rising(position):
    return position


def falling(position):
    return -position


@pytest.mark.parametrize(
    ("name", "given", "score", "override"),
    [
        ("x", {"uniform": [0, 1]}, rising, "params.x.uniform=[0, 2]"),
        ("x", {"uniform": [-3, -1]}, falling, "params.x.uniform=[-5, -1]"),
        ("x", {"loguniform": [1e-5, 1e-3]}, falling, "params.x.loguniform=[1e-06, 0.001]"),
        ("dropout", {"uniform": [0.1, 0.5]}, falling, "params.dropout.uniform=[0, 0.5]"),
        ("dropout", {"uniform": [0, 0.6]}, rising, "params.dropout.uniform=[0, 0.9]"),
        ("depth", {"int": [1, 5]}, rising, "params.depth.int=[1, 6]"),
        ("period", {"uniform": [1, 2]}, falling, "params.period.uniform=[0.5, 2]"),
        ("x", {"uniform": [0.3, 0.7], "step": 0.1}, rising, "params.x.uniform=[0.3, 1]"),
        ("x", {"uniform": [0.5, 1.5], "step": 0.2}, falling, "params.x.uniform=[0.1, 1.5]"),
        ("x", {"logint": [16, 128]}, rising, "params.x.logint=[16, 1280]"),
        ("x", {"logint": [32, 128], "step": 16}, falling, "params.x.logint=[16, 128]"),
        # Hard limits.
        ("x", {"int": [16, 128], "step": 16}, falling, None),
        ("x", {"loguniform": [0.1, 0.9], "step": 0.1}, falling, None),
        ("dropout", {"uniform": [0, 0.5]}, falling, None),
        ("momentum", {"uniform": [0.5, 0.99]}, rising, None),
        ("momentum", {"uniform": [0.5, 0.99]}, falling, None),
        ("depth", {"int": [1, 6]}, rising, None),
        ("depth", {"int": [1, 6]}, falling, None),
        # A peak inside the range, no effect at all, and one lucky trial.
        ("x", {"uniform": [0, 1]}, lambda p: -abs(p - 0.7), None),
        ("x", {"uniform": [1, 2]}, lambda p: 0.5, None),
        ("x", {"uniform": [0, 1]}, lambda p: 1 if p == 1 else -p, None),
    ],
)
def test_an_edge_is_pointed_out_unless_it_is_a_limit(sweep, name, given, score, override):
    found = edges(sweep({name: given}, name, score))
    assert [edge.override for edge in found] == [override] * bool(override)


RANGE = {"uniform": [1, 2]}


@pytest.mark.parametrize(
    ("params", "name", "choices"),
    [
        ({"loss": {"choice": ["a", {"name": "b", "t": RANGE}]}}, "loss.b.t", {"loss": "b"}),
        ({"loss": [3, {"t": RANGE}]}, "loss.1.t", {}),
        ({"loss": {"a.b": RANGE}}, "loss.a.b", {}),
        ({"variant": {"choice": [{"name": "a", "x": RANGE}, {"x": 0}]}}, "variant.a.x", {}),
        ({"x": RANGE, "variant": {"choice": [{"name": "a"}, {"name": "b", "x": 0}]}}, "x", {}),
    ],
)
def test_the_override_widens_that_range_alone(sweep, tmp_path, params, name, choices):
    record = sweep(params, name, rising, **choices)
    (edge,) = edges(record)
    assert (edge.name, edge.side, edge.bound, edge.value) == (name, "high", 2, 2)
    (word,) = shlex.split(edge_lines(record)[0].split("To widen it: ")[1])
    wider = load_space(tmp_path / "space.yaml", [word])
    assert str(wider.params) == str(record.space.params).replace("[1, 2]", "[1, 3]")
    record.begin_run(wider, Environment({}, {}))
    assert not edges(record)


def test_limits_are_read_from_the_record_where_the_pipeline_is_missing(sweep):
    record = sweep({"momentum": {"uniform": [0.5, 0.99]}}, "momentum", rising)
    record.update(space=record.header.space | {"pipeline": "absent:Toy"})
    assert edges(record)
    record.update(wider_bounds={"momentum": [0.5, 0.99]})
    assert not edges(record)
