"""A sweep's status as typed dictionaries, which `trocar status --json` prints as they are."""

from pathlib import Path
from typing import Any, Literal, Protocol, TypedDict

from trocar.store.edges import Side, edges
from trocar.store.header import Pin
from trocar.store.home import SweepFolder
from trocar.store.ranking import finalists, pareto_front, too_close, winner
from trocar.store.record import Record, State
from trocar.store.trial import Trial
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
    """The fields of `trocar.store.edges.Edge`."""

    name: str
    side: Side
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
    objective: str
    direction: str
    seconds: float
    """The running time, summed over all runs of the sweep."""
    run_id: str | None
    """The id of the sweep's parent run in MLflow."""
    mlflow_is_behind: bool
    best: BestStatus | None
    finalists: list[FinalistStatus]
    pareto: list[int]
    """The numbers of the trials on the Pareto front. Empty with one objective."""
    edges: list[EdgeStatus]
    space_changes: list[SpaceChangeStatus]
    accepted_changes: list[str]
    """The files whose change was accepted, whether or not a trial has trained since."""
    trials: list[TrialStatus]


class MirrorState(Protocol):
    """What MLflow was last seen to hold of a sweep. The tracking layer provides it."""

    @property
    def parent(self) -> str | None: ...

    def run_id(self, trial: Trial) -> str | None: ...

    def is_behind(self, folder: SweepFolder) -> bool: ...


def summarize(record: Record, folder: SweepFolder, mirror: MirrorState) -> Status:
    goal, confirmed = record.goal, finalists(record)
    front = pareto_front(record) if len(goal.directions) > 1 else []
    close = too_close(confirmed, goal) if confirmed else []
    return {
        "name": record.space.name,
        "state": record.phase,
        "objective": goal.objective,
        "direction": goal.directions[goal.objective],
        "seconds": record.seconds,
        "run_id": mirror.parent,
        "mlflow_is_behind": not record.running and mirror.is_behind(folder),
        "best": _best(record, bool(confirmed)),
        "finalists": [
            {
                "trial": finalist.trial.number,
                "mean": finalist.mean,
                "spread": finalist.spread,
                "values": finalist.values,
                "folds": [
                    {"trial": run.number, "videos": run.fold["val"], "value": run.value(goal)}
                    for run in finalist.in_order
                    if run.fold
                ],
                "lost_seeds": finalist.lost,
                "tied_with_winner": finalist in close,
            }
            for finalist in confirmed
        ],
        "pareto": [trial.number for trial in front],
        "edges": [
            EdgeStatus(name=e.name, side=e.side, bound=e.bound, value=e.value, override=e.override)
            for e in edges(record)
        ],
        "space_changes": [
            SpaceChangeStatus(time=c.time, first_trial=c.first_trial, differences=c.differences)
            for c in record.header.space_changes
        ],
        "accepted_changes": sorted({f for e in record.header.environments for f in e.accepted}),
        "trials": [_trial(record, folder, trial, mirror.run_id(trial)) for trial in record.trials],
    }


def traceback_file(folder: SweepFolder, trial: Trial) -> Path | None:
    """The file that holds a failed trial's traceback. Older sweeps have it in the record only."""
    if not trial.failure or trial.failure.kind == "diverged":
        return None
    file = folder.traceback(trial.number)
    return file if file.exists() else folder.journal


def _best(record: Record, confirmed: bool) -> BestStatus | None:
    goal, best = record.goal, winner(record)
    if best is None:
        return None
    return {
        "trial": best.number,
        "value": best.value(goal),
        "epoch": best.best_epoch(goal),
        "confirmed": confirmed,
        "floor": best.best_metrics(goal).get(f"{goal.objective}/floor"),
    }


def _trial(record: Record, folder: SweepFolder, trial: Trial, run_id: str | None) -> TrialStatus:
    goal, traceback = record.goal, traceback_file(folder, trial)
    metrics = trial.best_metrics(goal) if trial.scored else {}
    return {
        "number": trial.number,
        "state": record.state(trial),
        "params": trial.params,
        "resolved_params": trial.resolved,
        "environments": [
            EnvironmentStatus(
                versions=e.versions,
                files=e.files,
                accepted=e.accepted,
                moved=e.moved,
                models=e.models,
            )
            for e in record.environments(trial)
        ],
        "choices": trial.choices,
        "seed": trial.seed,
        "confirms": trial.confirms,
        "epochs": trial.epochs,
        "seconds": trial.seconds,
        "value": metrics.get(goal.objective),
        "metrics": {name: metrics[name] for name in goal.metrics if metrics},
        "broken_constraints": trial.broken(goal),
        "error": trial.failure.cause if trial.failure else None,
        "traceback": str(traceback) if traceback else None,
        "run_id": run_id,
    }
