"""The families of search problems, each split into tasks to tune on and tasks to report."""

import copy
import csv
import json
import runpy
from functools import cache, cached_property
from pathlib import Path
from typing import Any

import click
import numpy as np
import yaml

from trocar.search.scores import Floats
from trocar.search.simulation import Params
from trocar_spaces.tree import Choices, dimensions, parse_params, to_params

TUNING = {
    "xgboost": ["12", "16"],
    "fcnet": ["naval", "protein"],
    "dl": [str(task) for task in range(0, 24, 2)],
    "dl-plain": [str(task) for task in range(0, 24, 2)],
    "lcbench": [str(task) for task in range(1, 36, 4)],
}
HELD_OUT = {
    "xgboost": ["1501", "40499"],
    "fcnet": ["parkinsons", "slice"],
    "dl": [str(task) for task in range(1, 24, 2)],
    "dl-plain": [str(task) for task in range(1, 24, 2)],
    "lcbench": [str(task) for task in range(3, 36, 4)],
    "endoscapes": ["table"],
}
REFERENCE = click.option(
    "--reference",
    envvar="TROCAR_REFERENCE",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    required=True,
    help="The folder that holds data/search and data/lcbench.",
)


class Task:
    """Puts a problem of `families.py`, or one like it, in the terms of a trocar space."""

    def __init__(self, problem: Any) -> None:
        self._problem = problem
        self.params: Params = problem.params
        self.epochs: int = problem.epochs
        self.tree = parse_params(self.params)

    @cached_property
    def reference(self) -> dict[str, float]:
        """The `best` value, the `median` configuration's, and the mean `cost` of an epoch."""
        return dict(self._problem.reference())

    def curve(self, params: Params, rng: np.random.Generator) -> Floats:
        """The scores of one training. They are NaN from the epoch at which it diverges."""
        config = _flat(params)
        clean = self._problem.curve(config, np.arange(1, self.epochs + 1))
        return np.asarray(clean + self._problem.noise(config, rng))

    def upside_down(self) -> "Task":
        """The same task with every score negated."""
        task = copy.copy(self)
        task.curve = lambda params, rng: -self.curve(params, rng)  # type: ignore[method-assign]
        return task

    def cost(self, params: Params) -> float:
        """Of one epoch. The mean over the space is 1."""
        return float(self._problem.cost(_flat(params)) / self.reference["cost"])

    def regret(self, params: Params) -> float:
        """Without noise: 0 for the best configuration, and 1 at or below the median one."""
        best, median = self.reference["best"], self.reference["median"]
        return float(np.clip((best - self._problem.value(_flat(params))) / (best - median), 0, 1))


def _flat(params: Params) -> dict[str, Any]:
    flat = {}
    for key, value in params.items():
        flat |= (
            {key: value.get("name"), **_flat(value)} if isinstance(value, dict) else {key: value}
        )
    flat.pop("name", None)
    return flat


@cache
def load(reference: Path, family: str, name: str, folded_as: str = "") -> Task:
    """`folded_as` names the LCBench task whose shifts to use, if not its own."""
    shared = _families(reference)
    if family in shared["FAMILIES"]:
        return Task(shared["FAMILIES"][family][0](name))
    # The base class brings what these two lack, such as the search for the best value.
    if family == "lcbench":
        model = reference / "data/lcbench/model.onnx"
        return Task(
            type("", (Lcbench, shared["Task"]), {})(model, int(name), int(folded_as or name))
        )
    return Task(type("", (Endoscapes, shared["Task"]), {})())


@cache
def _families(reference: Path) -> dict[str, Any]:
    return runpy.run_path(str(reference / "data/search/families.py"))


class Lcbench:
    """A task of YAHPO Gym's surrogate. Each range is folded, so that its ends lie inside it."""

    epochs = 50
    _RANGES = {
        "batch_size": (16, 512, True),
        "learning_rate": (1e-4, 0.1, True),
        "momentum": (0.1, 0.99, False),
        "weight_decay": (1e-5, 0.1, False),
        "layers": (0.501, 5.499, False),
        "units": (64, 1024, True),
        "dropout": (0, 1, False),
    }
    """In the order of the model's inputs."""
    _WHOLE = [0, 4, 5]
    params = {name: {"uniform": [0, 1]} for name in _RANGES}

    def __init__(self, model: Path, code: int, folded_as: int) -> None:
        import onnxruntime  # After trocar, which turns its telemetry off.

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        self._session, self._code = onnxruntime.InferenceSession(model, options), code
        self._shifts = np.random.default_rng(folded_as).uniform(0.15, 0.35, len(self.params))

    def curve(self, config: dict[str, float], epochs: Floats) -> Floats:
        places = abs(2 * ((self._shifts + [config[name] for name in self.params]) % 1) - 1)
        values = np.array(
            [
                low * (high / low) ** place if log else low + place * (high - low)
                for place, (low, high, log) in zip(places, self._RANGES.values(), strict=True)
            ]
        )
        values[self._WHOLE] = values[self._WHOLE].round()
        # The model's first epoch is the untrained network.
        rows = np.column_stack([epochs + 1, np.tile(values, (len(epochs), 1))]).astype(np.float32)
        inputs = {"x_cat": np.full((len(rows), 1), self._code, np.int32), "x_cont": rows}
        return np.asarray(self._session.run(None, inputs)[0][:, 1], float)


class Endoscapes:
    """The table of `record_table`. Each configuration was trained once, so it has no noise."""

    def __init__(self) -> None:
        space = yaml.safe_load(Path(__file__).with_name("endoscapes.yaml").read_text())
        self.params, self.epochs = space["params"], space["budget"]["epochs"]
        tree, self._rows = parse_params(self.params), {}
        with Path(__file__).with_name("endoscapes.csv").open() as file:
            for row in csv.DictReader(file):
                names = [node.name for node, _ in dimensions(tree) if row[node.name]]
                choices: Choices = {name: yaml.safe_load(row[name]) for name in names}
                scores = [float(row[f"epoch_{i}"]) for i in range(1, self.epochs + 1)]
                self._rows[_key(_flat(to_params(tree, choices)))] = scores, float(row["seconds"])

    def curve(self, config: dict[str, Any], epochs: Floats) -> Floats:
        return np.array(self._rows[_key(config)][0])

    def cost(self, config: dict[str, Any]) -> float:
        return self._rows[_key(config)][1]

    def reference(self) -> dict[str, float]:
        curves, costs = zip(*self._rows.values(), strict=True)
        peaks = np.max(curves, axis=1)
        return {"best": peaks.max(), "median": np.median(peaks), "cost": float(np.mean(costs))}


def _key(config: dict[str, Any]) -> str:
    return json.dumps(config, sort_keys=True)
