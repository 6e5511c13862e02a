"""What a pipeline offers the platform. These are protocols: no base class is needed."""

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, fields
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, Protocol, TypedDict, get_args

from pydantic import BaseModel

from trocar_trainables.errors import InputError
from trocar_trainables.user_code.imports import import_named
from trocar_trainables.user_code.members import (
    FLAG,
    GROUPS,
    MODEL,
    NAME,
    NAMES,
    NUMBER,
    Fact,
    Method,
    overrides_only,
    own_members,
)

BUILT_IN = {
    "segmentation": "trocar_trainables.segmentation.pipeline:Segmentation",
    "reports": "trocar_trainables.reports.pipeline:Reports",
}

REQUIRED = ("Params", "metrics", "step", "save", "load")
"""The members of `Pipeline`."""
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
class Checking:
    """What a pipeline can tell before anything trains. None of these needs another."""

    inspect: Annotated[Callable[[Any, Path], DataSummary] | None, Method("cls, data, cache")] = None
    """Reads all the data, and raises one `InputError` with every fault."""
    list_videos: Annotated[
        Callable[[Any, Path], list[Video]] | None, Method("cls, data, cache")
    ] = None
    """Checks data that is only to be scored, and so may lack a training split."""
    check_params: Annotated[Callable[[Any], None] | None, Method("cls, params")] = None
    """Raises `InputError` for what validation cannot see, such as a file's content."""
    disk_use: Annotated[
        Callable[[Any, Context], DiskUse] | None, Method("cls, params, context")
    ] = None
    """Estimates what a configuration writes."""

    def summary(self, context: Context) -> DataSummary | None:
        return self.inspect(context.data, context.cache) if self.inspect else None

    def videos(self, context: Context) -> list[Video]:
        """All of the data's videos, if the pipeline lists them."""
        return self.list_videos(context.data, context.cache) if self.list_videos else []


@dataclass(frozen=True)
class Exporting:
    """Writing a model and scoring it, which promotion needs both of, and what builds on them."""

    export: Annotated[Callable[[Any, Path], None], Method("self, directory")]
    """Writes the loaded model; see `trocar_trainables.exports`."""
    evaluate: Annotated[
        Callable[[Path, Context, Split], Evaluation | None], Method("cls, export, context, split")
    ]
    """Scores an export. Returns None if the data has no such split."""
    predict: Annotated[
        Callable[..., list[Path]] | None,
        Method("cls, export, source, out", options=("masks", "fps", "device")),
    ] = None
    """Writes predictions for a file or folder, and returns the files."""
    ensemble: Annotated[
        Callable[[list[Path], Path], None] | None, Method("cls, exports, directory")
    ] = None
    """Writes one export that combines these."""
    to_onnx: Annotated[Callable[[Path, Path], None] | None, Method("cls, export, file")] = None
    classes_by_name: Annotated[bool, FLAG] = False
    """Whether `evaluate` matches a model's classes to the data's by name, and not by position."""
    identified_by_probe: Annotated[bool, FLAG] = False
    """Whether exports with one probe and the same scores are one model, even if their code differs.

    That suits code that a release may rewrite, but never to give other answers.
    """


@dataclass(frozen=True)
class Capabilities:
    """What a pipeline can do besides being swept, and the facts that it declares.

    A member counts only if it fits its annotation here. Any other is the class's own business.
    """

    checking: Checking
    exporting: Exporting | None
    fitting: Collection[str]
    """The names of the optional members that count."""
    unused: Collection[str]
    """The names of the members that do not fit, and of the class's other public ones."""

    deal_folds: Annotated[
        Callable[[Context, int], list[list[str]]] | None, Method("cls, context, count")
    ] = None
    """Divides the training and validation videos into `count` lists."""
    illustrate: Annotated[Callable[[Any, Path], None] | None, Method("self, directory")] = None
    """Writes pictures and tables about the trial's best epoch so far."""
    save_later: Annotated[
        Callable[[Any, Path], Callable[[], None]] | None, Method("self, directory")
    ] = None
    """Copies the state, and returns a function that writes what `save` would.

    That function runs in another thread, while the next epoch trains.
    """

    unused_params: Annotated[
        Callable[[Any, Any], Collection[str]] | None, Method("cls, params, data")
    ] = None
    """The dotted keys that have no effect, which a model's card leaves out. It is given dicts."""

    Data: Annotated[type[BaseModel] | None, MODEL] = None
    """Validates the space's `data`."""
    stage_params: Annotated[Sequence[Sequence[str]], GROUPS] = ()
    """For each cached stage, the dotted keys of the parameters that shape it."""
    max_gpus: Annotated[float, NUMBER] = math.inf
    """The most GPUs that one trial can use."""
    exclusive_metrics: Annotated[Sequence[str], NAMES] = ()
    """The metrics that a trial can measure only with a GPU to itself."""
    class_metrics: Annotated[Sequence[str], NAMES] = ()
    """The patterns in `metrics` that stand for one score per class. Summaries leave those out."""
    required_files: Annotated[Sequence[str], NAMES] = ()
    """The names of `Path` parameters whose files must exist before a sweep starts."""
    machine_params: Annotated[Sequence[str], NAMES] = ()
    """The parameters whose default depends on the machine. All workers get the driver's."""
    metrics_version: Annotated[int, NUMBER] = 1
    """Raised when a metric's definition changes. A sweep keeps the one that it began with."""
    ensemble_by: Annotated[str | None, NAME] = None
    """The dotted parameter whose values each give an ensemble their best trial."""

    @staticmethod
    def of(pipeline: type[Pipeline]) -> "Capabilities":
        """Look up every optional member of a pipeline's class. One that is None is absent."""
        named = [name for name in _SHAPES if getattr(pipeline, name, None) is not None]
        unfit = [name for name in named if not _SHAPES[name].fits(pipeline, name)]
        outdated = [name for name, of in _SPEAKS_FOR.items() if overrides_only(pipeline, of, name)]
        found = {name: getattr(pipeline, name) for name in named if name not in unfit + outdated}
        others = [name for name in own_members(pipeline) if name not in (*REQUIRED, *_SHAPES)]

        def part(group: type) -> dict[str, Any]:
            return {each.name: found[each.name] for each in fields(group) if each.name in found}

        return Capabilities(
            Checking(**part(Checking)),
            Exporting(**part(Exporting)) if found.keys() >= {*_EXPORTING} else None,
            fitting=list(found),
            unused=unfit + others,
            **part(Capabilities),
        )

    def abilities(self) -> list[str]:
        """What trocar can do with the pipeline, in a word or two each."""
        return [name for name, members in _ABILITIES.items() if not self._lacking(members)]

    def notes(self, pipeline: str) -> list[str]:
        """Sentences on the members that trocar passes over. `pipeline` is the name to show.

        No guess is made at what was meant, so a misspelt member is listed among the ordinary ones.
        """
        notes = self.passed_over(pipeline)
        if not self.exporting and any(each.name in self.fitting for each in fields(Exporting)):
            lacking = " or ".join(self._lacking(_EXPORTING))
            notes.append(f"{pipeline} cannot be promoted: it has no {lacking}.")
        if others := [f"`{name}`" for name in self.unused if name not in _SHAPES]:
            notes.append(f"trocar does not use these members of {pipeline}: {', '.join(others)}.")
        return notes

    def require_exporting(self, pipeline: str) -> Exporting:
        if self.exporting is None:
            raise self.refusal(pipeline, *_EXPORTING)
        return self.exporting

    def refusal(self, pipeline: str, *members: str) -> InputError:
        """The error for a command that needs these members, saying which are missing or unfit."""
        lacking = self._lacking(members)
        first = f"the pipeline {pipeline} cannot do this: it has no {' or '.join(lacking)}."
        return InputError(" ".join([first, *self.passed_over(pipeline, lacking)]))

    def _lacking(self, members: Sequence[str]) -> list[str]:
        return [name for name in members if name not in self.fitting]

    def passed_over(self, pipeline: str, members: Collection[str] | None = None) -> list[str]:
        """A sentence for each of these members, or of all, that has the name but does not fit."""
        return [
            f"The `{name}` of {pipeline} is passed over, since it is not {shape.describe(name)}."
            for name, shape in _SHAPES.items()
            if name in self.unused and (members is None or name in members)
        ]


_SHAPES: dict[str, Fact | Method] = {
    each.name: shape
    for group in (Checking, Exporting, Capabilities)
    for each in fields(group)
    for shape in get_args(each.type)
    if isinstance(shape, Fact | Method)
}
"""Every optional member, and what it must be."""
_SPEAKS_FOR = {"save_later": "save", "classes_by_name": "evaluate", "identified_by_probe": "export"}
"""A subclass that replaces the second of a pair does not inherit the first.

An inherited `save_later`, for one, would leave out what the subclass's own `save` adds.
"""
_EXPORTING = ("export", "evaluate")
_ABILITIES: dict[str, Sequence[str]] = {
    "sweep": (),
    "check its data": ("inspect",),
    "estimate its disk use": ("disk_use",),
    "illustrate": ("illustrate",),
    "promote": _EXPORTING,
    "evaluate": _EXPORTING,
    "predict": (*_EXPORTING, "predict"),
    "cross-validate": ("deal_folds",),
    "ensemble": (*_EXPORTING, "ensemble", "ensemble_by"),
    "export to ONNX": (*_EXPORTING, "to_onnx"),
}
"""What `trocar check` lists, each with the members that it needs."""


def find_pipeline(name: str) -> type[Pipeline]:
    """Import a built-in pipeline, or one named as `module:Class`."""
    pipeline: type[Pipeline] = import_named(name, BUILT_IN, "pipeline")
    return pipeline


def pipeline_module(name: str) -> str:
    """The module that `find_pipeline` imports."""
    return BUILT_IN.get(name, name).partition(":")[0]
