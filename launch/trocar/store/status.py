"""A sweep's status as typed dictionaries, which `trocar status --json` prints as they are."""

from typing import Any, Literal, TypedDict

from trocar.store.header import Act, Pin
from trocar.store.record import State
from trocar_spaces.tree import Choices


class EnvironmentStatus(TypedDict):
    """The fields of `trocar.store.header.Environment`."""

    versions: dict[str, str]
    files: dict[str, str]
    accepted: list[str]
    moved: dict[str, str]
    models: dict[str, Pin]


class TrialStatus(TypedDict):
    number: int
    state: State
    params: dict[str, Any]
    """The parameters that the space sets, nested as the pipeline takes them."""
    resolved_params: dict[str, Any] | None
    """The same with the pipeline's defaults filled in, once the trial has begun to train."""
    environments: list[EnvironmentStatus]
    choices: Choices
    """The searched values, by dotted name."""
    seed: int
    confirms: int | None
    """The number of the finalist that this trial repeats, with a fresh seed or on a fold."""
    epochs: int
    seconds: float
    value: float | None
    """The main objective at the best epoch. None if the trial has failed or not trained."""
    metrics: dict[str, float]
    """All objectives and constrained metrics at the best epoch."""
    broken_constraints: list[str]
    """The constrained metrics that are outside their limits there, so that it cannot win."""
    error: str | None
    traceback: str | None
    """The path of the file that holds the error's traceback."""
    run_id: str | None
    """The id of its MLflow run."""


class BestStatus(TypedDict):
    trial: int
    value: float
    epoch: int
    confirmed: bool
    """Whether it won on fresh seeds."""
    floor: float | None
    """What a constant answer scores, if the pipeline reports that."""


class BaselineStatus(TypedDict):
    """The trial of the defaults, or else of the first starting point."""

    trial: int
    value: float | None
    """None until it has trained to full length, as are the next two."""
    gain: float | None
    """How much better the winner is. It is positive for a lower loss too."""
    exceeds_noise: bool | None
    confirmed: bool
    """Whether the value and the gain are those of means over fresh seeds or folds."""


class WorkerStatus(TypedDict):
    trial: int
    doing: Literal["setting up", "training"]
    epoch: int
    until: int
    """The epoch at which the trial pauses or ends."""
    seconds: float
    """Spent on the set-up or on this epoch."""
    step: str
    """How far it is within that, as in `Training: 40 of 85`, if the pipeline says so."""


class ProgressStatus(TypedDict):
    trials: int
    """Those that the search has begun."""
    trials_budget: int | None
    epochs: int
    seconds: float
    seconds_budget: float | None
    seconds_left: float | None
    """An estimate of running time. None until an epoch has ended."""
    leader: int | None
    workers: list[WorkerStatus]
    """Those that have a trial."""


class FoldStatus(TypedDict):
    trial: int
    videos: list[str]
    """Those that it scored."""
    value: float


class FinalistStatus(TypedDict):
    trial: int
    mean: float
    spread: float
    """The standard deviation of `values`."""
    values: list[float]
    """The score with each fresh seed, or on each fold, best first."""
    folds: list[FoldStatus]
    """Empty without `confirm.folds`."""
    lost_seeds: int
    """How many seeds diverged or broke a constraint."""
    tied_with_winner: bool


class EdgeStatus(TypedDict):
    """The fields of `trocar.analysis.edges.Edge`."""

    name: str
    side: Literal["low", "high"]
    bound: float
    value: float
    override: str


class SpaceChangeStatus(TypedDict):
    """Three fields of `trocar.store.header.SpaceChange`."""

    time: str
    first_trial: int
    differences: list[str]


class Status(TypedDict):
    name: str
    state: Literal["running", "paused", "finished"]
    owner: str | None
    objective: str
    direction: str
    seconds: float
    """The running time, summed over all runs of the sweep."""
    training_seconds: float
    """The compute spent, over all workers."""
    progress: ProgressStatus
    run_id: str | None
    """The id of the sweep's parent run in MLflow."""
    mlflow_is_behind: bool
    """Whether `trocar sync` has something to send."""
    best: BestStatus | None
    """The trial that `promote` would register."""
    baseline: BaselineStatus | None
    """None for a grid, and for a space that holds neither the defaults nor a starting point."""
    finalists: list[FinalistStatus]
    pareto: list[int]
    """The numbers of the trials on the Pareto front. Empty with one objective."""
    edges: list[EdgeStatus]
    space_changes: list[SpaceChangeStatus]
    acts: list[Act]
    """What was done about each request to steer it, oldest first."""
    waiting_requests: int
    accepted_changes: list[str]
    """The files whose change was accepted, whether or not a trial has trained since."""
    trials: list[TrialStatus]
