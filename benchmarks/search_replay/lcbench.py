"""LCBench's learning curves, as YAHPO Gym's surrogate model predicts them for any configuration."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from trocar.search.scores import Floats
from trocar_spaces.tree import Range, dimensions, parse_params

from .tasks import FULL_LENGTH

PARAMS = {
    "batch_size": {"loguniform": [16, 512]},
    "learning_rate": {"loguniform": [1e-4, 0.1]},
    "momentum": {"uniform": [0.1, 0.99]},
    "weight_decay": {"uniform": [1e-5, 0.1]},
    "layers": {"int": [1, 5]},
    "units": {"loguniform": [64, 1024]},
    "dropout": {"uniform": [0, 1]},
}
"""In the order of the model's inputs. `batch_size` and `units` are rounded before it sees them."""

_RANGES = [node for node, _ in dimensions(parse_params(PARAMS)) if isinstance(node, Range)]
_WHOLE = [0, 4, 5]
_EPOCHS = range(1, FULL_LENGTH + 1)


def at(positions: Iterable[float]) -> dict[str, Any]:
    """The configuration at a point of the unit cube."""
    return {node.name: node.at(place) for node, place in zip(_RANGES, positions, strict=True)}


def count_ends(positions: Iterable[float]) -> int:
    """How many of a point's values lie within 1% of an end of their range."""
    values = at(positions)
    return sum(abs(node.position(values[node.name]) - 0.5) > 0.49 for node in _RANGES)


class Surrogate:
    """One of the model's tasks, given by its code."""

    def __init__(self, model: Path, code: int) -> None:
        import onnxruntime  # After trocar, which turns its telemetry off.

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        self._session, self.code = onnxruntime.InferenceSession(model, options), code
        self.shifts = np.random.default_rng(code).uniform(0.15, 0.35, len(PARAMS))
        """Of each range, when it is folded."""

    def accuracy(self, configurations: Sequence[dict[str, Any]], epochs: Sequence[int]) -> Floats:
        """[configurations, epochs]. Epoch 0 is the untrained network."""
        values = np.array([[params[name] for name in PARAMS] for params in configurations])
        values[:, _WHOLE] = values[:, _WHOLE].round()
        steps = np.tile(epochs, len(values)) + 1
        rows = np.column_stack([steps, values.repeat(len(epochs), axis=0)]).astype(np.float32)
        inputs = {"x_cat": np.full((len(rows), 1), self.code, np.int32), "x_cont": rows}
        found: Floats = self._session.run(None, inputs)[0][:, 1].astype(float)
        return found.reshape(len(values), len(epochs))

    @cached_property
    def scale(self) -> tuple[float, float]:
        """The score at `best_point`, and the median random configuration's best."""
        drawn = np.random.default_rng(0).random((500, len(PARAMS)))
        peaks = self._peaks(np.vstack([self.best_point, drawn]), _EPOCHS)
        return float(peaks[0]), float(np.median(peaks[1:]))

    @cached_property
    def best_point(self) -> Floats:
        """In the unit cube, by differential evolution from the best of 3,000 random points."""
        rng = np.random.default_rng(0)
        points = rng.random((3000, len(PARAMS)))
        points = points[np.argsort(-self._peaks(points))[:80]]
        scores = self._peaks(points)
        for _ in range(80):
            base, one, other = points[rng.integers(len(points), size=(3, len(points)))]
            moved = np.clip(base + 0.7 * (one - other), 0, 1)
            children = np.where(rng.random(points.shape) < 0.7, moved, points)
            better = (found := self._peaks(children)) > scores
            points[better], scores[better] = children[better], found[better]
        return np.asarray(points[self._peaks(points, _EPOCHS).argmax()])

    def _peaks(self, points: Floats, epochs: Sequence[int] = (3, 10, 22, 36, 50)) -> Floats:
        return np.asarray(self.accuracy([at(point) for point in points], epochs).max(axis=1))


@dataclass(frozen=True)
class Variant:
    """How the curves that a search sees are changed."""

    noise: float = 0
    """The standard deviation of what is added to each score, in units of regret."""
    delay: int = 0
    """For this many epochs, a trial scores as the untrained network does."""
    folded: bool = True
    """Moves the ends of each range, where most of LCBench's best values lie, to inside it."""


class Curves:
    """The curves of one search of the unit cube. It notes each score, without the noise."""

    def __init__(self, task: Surrogate, variant: Variant, seed: int) -> None:
        self._task, self._variant = task, variant
        self._rng = np.random.default_rng([task.code, seed])
        self._curves: dict[tuple[Any, ...], Floats] = {}
        self._regrets: list[float] = []

    def __call__(self, params: dict[str, Any], epoch: int) -> float:
        best, median = self._task.scale
        key = tuple(params[name] for name in PARAMS)
        if len(self._curves.get(key, ())) < epoch:
            # Most trials stop early, so the rest of a curve is predicted only when it is needed.
            epochs = np.array(_EPOCHS[: 6 if epoch <= 6 else None]) - self._variant.delay
            point = abs(2 * ((self._task.shifts + key) % 1) - 1) if self._variant.folded else key
            self._curves[key] = self._task.accuracy([at(point)], epochs.clip(0).tolist())[0]
        score = float(self._curves[key][epoch - 1])
        self._regrets.append((best - score) / (best - median))
        return score + self._rng.normal(0, self._variant.noise * (best - median))

    def regret(self) -> Floats:
        """After each epoch: 0 at the best score known, and 1 at or below the median."""
        return np.minimum.accumulate(np.clip(self._regrets, 0, 1))
