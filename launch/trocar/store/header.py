"""A record's header: the facts about a sweep as a whole, as opposed to its trials."""

from dataclasses import dataclass, field
from typing import Any, NotRequired, TypedDict

from trocar_spaces.tree import Choices
from trocar_trainables.pipeline import Fold

FORMAT = 3


class Pin(TypedDict):
    """The version of a registered model that a sweep starts from."""

    version: str
    """Its URI, as in `models:/segmenter/3`."""
    content: str
    """The hash of its export."""


class Override(TypedDict):
    value: Any
    in_file: Any
    """What the space's file had in its place. Once that is edited, the override lapses."""
    replaces: NotRequired[dict[str, Any]]
    """Only if it came by a request: the overrides of the sweep's command that it took over from."""


class Act(TypedDict):
    """What a driver did about a request."""

    request: int
    by: str
    time: str
    """In ISO 8601 with the UTC offset."""
    text: str
    refused: bool


@dataclass(frozen=True)
class Environment:
    """The libraries and the user's files that one or more runs of a sweep trained with."""

    versions: dict[str, str]
    files: dict[str, str]
    """The hash of each of the user's modules and weights files."""
    accepted: list[str] = field(default_factory=list)
    """The files that had changed since the previous run, accepted with `--accept-changes`."""
    moved: dict[str, str] = field(default_factory=dict)
    """For each moved weights file or registered model: its name in the space, and its path now."""
    models: dict[str, Pin] = field(default_factory=dict)
    """By the `models:/` URI that the space gives."""


@dataclass(frozen=True)
class SpaceChange:
    """A change to `params` between two runs of a sweep, such as a wider range or a new option."""

    time: str
    """When the run with the new `params` began, in ISO 8601 with the UTC offset."""
    first_trial: int
    """The number of the first trial that was proposed from the new `params`."""
    differences: list[str]
    """Lines such as `params.x.uniform: [0, 1] -> [0, 2]`."""
    former_params: dict[str, Any]
    choices: dict[str, Choices]
    """By trial number: the earlier trials' choices, where the new `params` names them otherwise."""


@dataclass(frozen=True)
class Splitting:
    """The videos that trials train and validate on, where the data's own splits do not say."""

    search: Fold | None = None
    """What the search uses, if some validation videos are `training_only`."""
    folds: list[list[str]] = field(default_factory=list)
    """The videos that each fold scores. Empty unless the space has `confirm.folds`."""
    training_only: list[str] = field(default_factory=list)
    """The videos that the model which the sweep starts from was trained on."""

    @property
    def videos(self) -> list[str]:
        """All that the folds train on."""
        return [*self.training_only, *(video for fold in self.folds for video in fold)]


@dataclass(frozen=True)
class Header:
    """Stored as one attribute of the study, and written again when a run starts and ends."""

    id: str
    space: dict[str, Any]
    directions: dict[str, str]
    fingerprint: str | None
    """The pipeline's fingerprint of the data, if it gives one."""
    environments: list[Environment]
    """Oldest first. A run adds one if it differs from the last."""
    metrics_version: int
    """The pipeline's `metrics_version` when the sweep began. Other versions' scores differ."""
    space_changes: list[SpaceChange] = field(default_factory=list)
    """Oldest first."""
    wider_bounds: dict[str, list[float]] | None = None
    """The result of `wider_bounds` for the space, stored so that `status` needs no pipeline."""
    finished: bool = False
    seconds: float = 0
    splitting: Splitting = Splitting()
    overrides: dict[str, Override] = field(default_factory=dict)
    """Those of the last run, by dotted key. They apply to the next run too."""
    owner: str = ""
    """The account that first ran it."""
    baseline: int | None = None
    """The trial of the defaults or of the first starting point, once there is one."""
    added: list[int] = field(default_factory=list)
    """The trials that were picked by hand. The budget does not count them."""
    pinned: list[int] = field(default_factory=list)
    """The trials that train to full length before any other, whatever they score."""
    acts: list[Act] = field(default_factory=list)
    """Oldest first."""
    kinds_by: list[str] | None = None
    """The pipeline's `ensemble_by`, in a list that is empty if it has none. None if not stored."""
    keeps_closest: bool = False
    """See `Goal.keeps_closest`."""
    keeps_all: bool = False
    """Whether every trial's best checkpoint stays, here and in MLflow."""
    began_as: int = FORMAT
    """The format in which the sweep was first recorded. Only the migrations read it."""
    format: int = FORMAT

    @property
    def folds(self) -> list[list[str]]:
        return self.splitting.folds

    @property
    def versions(self) -> dict[str, str]:
        """The libraries' versions in the first run."""
        return self.environments[0].versions

    @staticmethod
    def read(stored: dict[str, Any]) -> "Header":
        fields = dict(stored)
        fields["environments"] = [Environment(**each) for each in stored["environments"]]
        fields["space_changes"] = [SpaceChange(**each) for each in stored.get("space_changes", [])]
        fields["splitting"] = Splitting(**stored.get("splitting", {}))
        return Header(**fields)
