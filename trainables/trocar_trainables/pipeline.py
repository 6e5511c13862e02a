"""What a pipeline offers the platform. These are protocols: no base class is needed."""

import difflib
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, fields
from pathlib import Path
from typing import Any, ClassVar, Literal, Protocol, TypedDict

from pydantic import BaseModel

from trocar_trainables.errors import InputError
from trocar_trainables.user_code.imports import import_named

BUILT_IN = {
    "segmentation": "trocar_trainables.segmentation.pipeline:Segmentation",
    "reports": "trocar_trainables.reports.pipeline:Reports",
}

REQUIRED = ("Params", "metrics", "step", "save", "load")
"""The members of `Pipeline`."""
_ABILITIES = {
    "sweep": (),
    "check its data": ("inspect",),
    "estimate its disk use": ("disk_use",),
    "illustrate": ("illustrate",),
    "promote": ("export", "evaluate"),
    "evaluate": ("export", "evaluate"),
    "predict": ("export", "predict"),
    "cross-validate": ("deal_folds",),
    "ensemble": ("export", "ensemble", "ensemble_by"),
    "export to ONNX": ("export", "to_onnx"),
}
"""Each with the optional members that it needs."""
_ALIKE = 0.8
"""The `difflib` ratio from which one name is taken for a misspelling of another."""
_ORDINARY = ("report", "save_state", "save_latest")
"""Names that are no misspellings, although they are so like `export` and `save_later`."""

SPLITS = ("train", "val", "test")
Split = Literal["val", "test", "all"]
"""A split that is scored. Only a pipeline with `list_videos` is asked for `all`, the whole data."""
Row = dict[str, Any]


class Fold(TypedDict):
    """The videos that one trial trains and validates on, in place of the data's own two splits.

    The two lists share no video, except in a refit on all videos. Its scores are only used to check
    that its export is the model that was trained.
    """

    train: list[str]
    val: list[str]


@dataclass(frozen=True)
class Video:
    """One video of a data set."""

    name: str
    split: str
    frames: Sequence[str] = ()
    """Digests of its frames, as in `ModelInfo.trained_frames`."""
    is_dealt: bool = False
    """Whether the pipeline chose its split, because the data gives none."""
    continues: str = ""
    """The name of the first part of its operation, if it is a later part."""

    @property
    def operation(self) -> str:
        return self.continues or self.name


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
    _: KW_ONLY
    objectives: tuple[str, ...] = ()
    """The metrics by which trials are compared, the main one first."""
    constraints: Mapping[str, tuple[float, float]] = field(default_factory=dict)
    """For each constrained metric, the lowest and the highest value that a winner may have."""
    heartbeat: Callable[[], None] = lambda: None
    """Call this during long work to show that the trial has not hung. It is cheap."""
    checkpoint: Path | None = None
    """The folder that `load` will be given next, if any. What it holds need not be built."""
    metrics_version: int | None = None
    """The pipeline's `metrics_version` when the sweep began. None means the present one."""
    left_out: frozenset[str] = frozenset()
    """The videos that `evaluate` should not score, and that `deal_folds` should put in no fold."""
    fold: Fold | None = None
    """Set only for a pipeline that has `deal_folds`. Training and `evaluate` must both obey it."""

    @property
    def required_metrics(self) -> tuple[str, ...]:
        """The objectives, then the constrained metrics. `step` must return all of them."""
        return tuple(dict.fromkeys([*self.objectives, *self.constraints]))

    @property
    def objective(self) -> str:
        """`required_metrics`, joined by commas."""
        return ",".join(self.required_metrics)


@dataclass(frozen=True)
class Table:
    """Rows of text and numbers, for the terminal or the report."""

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
    figures: Mapping[str, Any] = field(default_factory=dict)
    """Counts that `trocar check --json` prints under `data`, as JSON can hold them."""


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
    _: KW_ONLY
    class_score: str = "Scores"
    """What `by_class` holds, as in `IoU`."""
    bounds: Mapping[str, tuple[float, float]] = field(default_factory=dict)
    """The lowest and highest possible value of metrics, at which their intervals are cut."""
    by_video: Mapping[str, Mapping[str, float]] = field(default_factory=dict)
    """The metrics of each video alone."""
    by_frame: Sequence[Row] = ()
    """A row for each frame, with its video, its name and its scores."""
    tables: Sequence[Table] = ()
    notes: Sequence[str] = ()
    """`trocar evaluate` prints these and the tables."""


class Pipeline(Protocol):
    """What every pipeline has, which is enough to be swept. `Capabilities` lists the rest."""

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


@dataclass(frozen=True)
class Capabilities:
    """A pipeline's optional members, each under its own name. One that it lacks has its default."""

    Data: type[BaseModel] | None = None
    """Validates the space's `data`."""
    inspect: Callable[[Any, Path], DataSummary] | None = None
    """`(data, cache)`: reads all the data, and raises one `InputError` with every fault."""
    check_params: Callable[[Any], None] | None = None
    """`(params)`: raises `InputError` for what validation cannot see, such as a file's content."""
    illustrate: Callable[[Any, Path], None] | None = None
    """`(self, directory)`: writes pictures and tables about the trial's best epoch so far."""
    save_later: Callable[[Any, Path], Callable[[], None]] | None = None
    """`(self, directory)`: copies the state, and returns a function that writes what `save` would.

    That function runs in another thread, while the next epoch trains.
    """
    disk_use: Callable[[Any, Context], DiskUse] | None = None
    """`(params, context)`: estimates what a configuration writes, without training."""
    stage_params: Sequence[Sequence[str]] = ()
    """For each cached stage, the dotted keys of the parameters that shape it."""
    max_gpus: float = math.inf
    """The most GPUs that one trial can use."""
    exclusive_metrics: Sequence[str] = ()
    """The metrics that a trial can measure only with a GPU to itself."""
    class_metrics: Sequence[str] = ()
    """The patterns in `metrics` that stand for one score per class. Summaries leave those out."""
    required_files: Sequence[str] = ()
    """The names of `Path` parameters whose files must exist before a sweep starts."""
    machine_params: Sequence[str] = ()
    """The parameters whose default depends on the machine. All workers get the driver's."""
    metrics_version: int = 1
    """Raised when a metric's definition changes. A sweep keeps the one that it began with."""
    deal_folds: Callable[[Context, int], list[list[str]]] | None = None
    """`(context, count)`: divides the training and validation videos into `count` lists."""
    list_videos: Callable[[Any, Path], list[Video]] | None = None
    """`(data, cache)`: checks data that is only to be scored, and so may lack a training split."""
    export: Callable[[Any, Path], None] | None = None
    """`(self, directory)`: writes the loaded model; see `trocar_trainables.exports`."""
    evaluate: Callable[[Path, Context, Split], Evaluation | None] | None = None
    """`(export, context, split)`: scores an export; None if the data has no such split."""
    predict: Callable[[Path, Path, Path], list[Path]] | None = None
    """`(export, source, out)`: writes predictions for a file or folder, and returns the files."""
    ensemble: Callable[[list[Path], Path], None] | None = None
    """`(exports, directory)`: writes one export that combines these."""
    ensemble_by: str | None = None
    """The dotted parameter whose values each give an ensemble their best trial."""
    to_onnx: Callable[[Path, Path], None] | None = None
    """`(export, file)`: writes an export as ONNX."""

    misspelt: Mapping[str, str] = field(default_factory=dict)
    """For each member that the pipeline lacks, a member of its own with nearly that name."""

    @staticmethod
    def of(pipeline: type[Pipeline]) -> "Capabilities":
        """Look up every optional member of a pipeline's class."""
        optional = [each.name for each in fields(Capabilities) if each.name != "misspelt"]
        own = [name for name in dir(pipeline) if not name.startswith("_")]
        found = {name: getattr(pipeline, name) for name in optional if name in own}
        unknown = {
            name.lower(): name for name in own if name not in (*optional, *REQUIRED, *_ORDINARY)
        }
        misspelt = {
            name: unknown[close[0]]
            for name in optional
            if name not in found
            and (close := difflib.get_close_matches(name.lower(), unknown, 1, _ALIKE))
        }
        # An inherited `save_later` would leave out what a subclass's own `save` adds.
        savers = (vars(base) for base in pipeline.__mro__ if {"save", "save_later"} & {*vars(base)})
        if "save_later" not in next(savers, ()):
            found.pop("save_later", None)
        return Capabilities(**found, misspelt=misspelt)

    def abilities(self) -> list[str]:
        """What trocar can do with the pipeline, in a word or two each."""
        return [
            ability
            for ability, members in _ABILITIES.items()
            if all(getattr(self, name) is not None for name in members)
        ]

    def spelling_notes(self, pipeline: str) -> list[str]:
        """A sentence for each member that looks misspelt. `pipeline` is the name to show."""
        return [
            f"{pipeline} has `{written}`, which trocar does not use. Did you mean `{meant}`?"
            for meant, written in self.misspelt.items()
        ]

    def require(self, pipeline: str, *members: str) -> None:
        """Raise `InputError` if any of these members is missing. `pipeline` is the name to show."""
        if missing := [name for name in members if getattr(self, name) is None]:
            hints = "".join(
                f" Is `{self.misspelt[name]}` meant to be `{name}`?"
                for name in missing
                if name in self.misspelt
            )
            raise InputError(
                f"the pipeline {pipeline} cannot do this: it has no {' or '.join(missing)}.{hints}"
            )


def find_pipeline(name: str) -> type[Pipeline]:
    """Import a built-in pipeline, or one named as `module:Class`."""
    pipeline: type[Pipeline] = import_named(name, BUILT_IN, "pipeline")
    return pipeline
