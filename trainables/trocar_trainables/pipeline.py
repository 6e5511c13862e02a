"""What a pipeline offers the platform. These are protocols: no base class is needed."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar, Literal, Protocol

from trocar_trainables.imports import import_named

BUILT_IN = {
    "segmentation": "trocar_trainables.segmentation.pipeline:Segmentation",
    "reports": "trocar_trainables.reports.pipeline:Reports",
}

SPLITS = ("train", "val", "test")
Split = Literal["val", "test"]
"""A split that is scored."""
Row = dict[str, Any]


@dataclass(frozen=True)
class Context:
    """What a trial is given besides its parameters."""

    data: Any
    """The space's `data`: an instance of the pipeline's `Data` model if it has one, else a dict."""
    device: str
    seed: int
    epochs: int
    """The full length of training. A trial may be paused or stopped before that."""
    cache: Path
    """A folder that all trials and sweeps share; see `trocar_trainables.stages`."""
    objective: str = ""
    """The metrics by which trials are compared or constrained, comma-joined, the main one first."""
    heartbeat: Callable[[], None] = lambda: None
    """Call this during long work to show that the trial has not hung. It is cheap."""
    checkpoint: Path | None = None
    """The folder that `load` will be given next, if any. What it holds need not be built."""
    metrics_version: int | None = None
    """The pipeline's `metrics_version` when the sweep began. None means the present one."""
    left_out: frozenset[str] = frozenset()
    """The videos that `evaluate` should not score, by name."""


@dataclass(frozen=True)
class Table:
    title: str
    columns: Sequence[str]
    rows: Sequence[Sequence[str | int | float]]


@dataclass(frozen=True)
class DataSummary:
    """What a pipeline found in its data."""

    fingerprint: str
    """Changes with the content, labels and splits, and not with the folder's place or dates."""
    tables: Sequence[Table] = ()
    notes: Sequence[str] = ()
    metrics: Sequence[str] | None = None
    """The names that the patterns in the pipeline's `metrics` stand for, on this data."""
    absent_metrics: Sequence[str] = ()
    """The names in the pipeline's `metrics` that this data cannot give."""


@dataclass(frozen=True)
class DiskUse:
    """An estimate of the bytes that one configuration writes."""

    checkpoint: int
    cache: Mapping[str, int] = field(default_factory=dict)
    """For each cached stage. Configurations that share a stage give it the same key."""


@dataclass(frozen=True)
class Evaluation:
    """An exported model's scores on one split."""

    metrics: dict[str, float]
    """Named as `step` names them, with `test/` in place of `val/` on the test split."""
    without_video: dict[str, dict[str, float]] = field(default_factory=dict)
    """For each metric, its value with each of the videos it covers left out in turn."""
    by_class: dict[str, float] = field(default_factory=dict)
    """A score between 0 and 1 for each class name, higher being better.

    Also give each as a metric whose name ends in `/CLASS`, and the gate allows for its noise.
    """
    frames: dict[str, list[str]] = field(default_factory=dict)
    """For each video, digests of its frames, as in `ModelInfo.trained_frames`."""


class Pipeline(Protocol):
    """Enough to be swept.

    These further members are used where they exist:

    - `Data`, a pydantic model that validates the space's `data`;
    - `inspect(data, cache) -> DataSummary`, a class method that reads all the data before anything
      trains and raises one `InputError` with every fault;
    - `illustrate(directory)`, which writes pictures or text about the epoch just validated. It is
      called when that epoch is the trial's best so far, and the files go to MLflow;
    - `disk_use(params, context) -> DiskUse`, a class method that trains nothing;
    - `max_gpus`, the most GPUs that one trial can use;
    - `exclusive_metrics`, the names of metrics that can be measured only with a whole GPU;
    - `metrics_version`, a number that is raised when a metric's definition changes. It is 1 if
      left out. A sweep keeps the one that it began with; see `Context.metrics_version`.
    """

    Params: ClassVar[Any]
    """A pydantic model of the parameters."""
    metrics: ClassVar[Mapping[str, str]]
    """What may be an objective, each "max" or "min". A name may end in `*`."""

    def __init__(self, params: Any, context: Context) -> None: ...

    def step(self) -> dict[str, float]:
        """Train one epoch, then validate. A loss or objective that is not finite is divergence."""

    def save(self, directory: Path) -> None: ...

    def load(self, directory: Path) -> None: ...


class Predictor(Protocol):
    """The class `Predictor` in an export's `predictor.py`; see `trocar_trainables.exports`."""

    def __init__(self, directory: Path) -> None: ...

    def predict(self, rows: list[Row]) -> list[Row]:
        """Answer each row. Values are strings or numbers, so that they travel as JSON."""

    def probe(self) -> list[float]:
        """The networks' raw outputs on a fixed input, to compare with `ModelInfo.probe`."""


class Promotable(Pipeline, Protocol):
    """Enough to be registered, evaluated and used."""

    def export(self, directory: Path) -> None:
        """Write the loaded model as an export; see `trocar_trainables.exports`."""

    @classmethod
    def evaluate(cls, export: Path, context: Context, split: Split) -> Evaluation | None:
        """Score an export on a split of `context.data`; None if the data has no such split."""

    @classmethod
    def predict(cls, export: Path, source: Path, out: Path) -> list[Path]:
        """Write an export's predictions for a file or folder, and return the files written."""


def find_pipeline(name: str) -> type[Pipeline]:
    """Import a built-in pipeline, or one named as `module:Class`."""
    pipeline: type[Pipeline] = import_named(name, BUILT_IN, "pipeline")
    return pipeline
