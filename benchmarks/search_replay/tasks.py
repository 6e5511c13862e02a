"""A table of recorded learning curves, and the search space that its rows come from."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow.parquet as pq

from trocar.search.scores import Floats
from trocar_spaces.tree import Choices

FULL_LENGTH = 50

_NOT_PARAMETERS = {"config_id", "epoch", "metric", "seconds"}
_MOST_OPTIONS = 30
"""A column with more values than this was drawn from a log range."""
_COMPLEMENTED = ("beta1", "beta2")
"""TaskSet drew one minus these on the log scale."""


@dataclass(frozen=True, eq=False)
class Task:
    name: str
    rows: list[Choices]
    curves: list[list[float]]
    """Higher is better. A short one ended early, and one that diverged at once is a NaN."""
    params: dict[str, Any]
    """As a space file would have them."""
    length: int = FULL_LENGTH

    @staticmethod
    def read(path: Path) -> "Task":
        table = pq.read_table(path).sort_by([("config_id", "ascending"), ("epoch", "ascending")])
        starts = np.unique(table["config_id"].to_numpy(), return_index=True)[1]
        names = [name for name in table.column_names if name not in _NOT_PARAMETERS]
        rows = [
            {name: 1 - value if name in _COMPLEMENTED else value for name, value in row.items()}
            for row in table.select(names).take(starts).to_pylist()
        ]
        curves = np.split(table["metric"].to_numpy(), starts[1:])
        return Task.of(path.stem, rows, [curve.tolist() for curve in curves])

    @staticmethod
    def of(name: str, rows: list[Choices], curves: list[list[float]]) -> "Task":
        """In the smallest space that holds the rows."""
        params: dict[str, Any] = {}
        for key in rows[0]:
            values = sorted({row[key] for row in rows})  # type: ignore[type-var]
            ranged = len(values) > _MOST_OPTIONS
            params[key] = {"loguniform": [values[0], values[-1]]} if ranged else {"choice": values}
        return Task(name, rows, curves, params)

    @property
    def family(self) -> str:
        return self.name.split("_")[0]

    @cached_property
    def _peaks(self) -> list[float]:
        return [np.fmax.reduce(curve, initial=-np.inf) for curve in self.curves]

    @cached_property
    def best(self) -> float:
        return max(self._peaks)

    def regret(self, scores: Floats) -> Floats:
        """0 at the table's best score, and 1 at or below its median configuration's best."""
        found: Floats = np.minimum(1, (self.best - scores) / (self.best - np.median(self._peaks)))
        return found

    def distances(self, choices: Choices) -> Floats:
        """From each row. A dimension spans 1, be it a range, ordered numbers or names."""
        total = np.zeros(len(self.rows))
        for name, given in self.params.items():
            values = np.array([*(row[name] for row in self.rows), choices[name]])
            if "loguniform" in given:
                places = np.log(values) / np.ptp(np.log(given["loguniform"]))
            elif isinstance(choices[name], str):
                places = 1.0 * (values == choices[name])
            else:
                places = np.searchsorted(given["choice"], values) / max(len(given["choice"]) - 1, 1)
            total += (places[:-1] - places[-1]) ** 2
        return total
