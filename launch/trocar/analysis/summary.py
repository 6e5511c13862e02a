"""Working out a sweep's status from its record."""

from typing import Protocol

from trocar.analysis.edges import edges
from trocar.analysis.gain import gain, training_seconds
from trocar.analysis.progress import progress
from trocar.analysis.ranking import finalists, pareto_front, too_close, winner
from trocar.storage.sweep import SweepStore
from trocar.store.pulse import Pulse
from trocar.store.record import Record
from trocar.store.requests import waiting
from trocar.store.status import (
    BaselineStatus,
    BestStatus,
    EdgeStatus,
    EnvironmentStatus,
    SpaceChangeStatus,
    Status,
    TrialStatus,
)
from trocar.store.trial import Trial


class MirrorState(Protocol):
    """What MLflow was last seen to hold of a sweep. The tracking layer provides it."""

    @property
    def parent(self) -> str | None: ...

    def run_id(self, trial: Trial) -> str | None: ...

    def is_behind(self, store: SweepStore) -> bool: ...


def summarize(record: Record, store: SweepStore, mirror: MirrorState) -> Status:
    goal, confirmed = record.goal, finalists(record)
    front = pareto_front(record) if len(goal.directions) > 1 else []
    close = too_close(confirmed, goal) if confirmed else []
    return {
        "name": record.space.name,
        "state": record.phase,
        "owner": record.header.owner or None,
        "objective": goal.objective,
        "direction": goal.directions[goal.objective],
        "seconds": record.seconds,
        "training_seconds": training_seconds(record),
        "progress": progress(record, Pulse.read(record, store)),
        "run_id": mirror.parent,
        "mlflow_is_behind": not record.running and mirror.is_behind(store),
        "best": _best(record, bool(confirmed)),
        "baseline": _baseline(record),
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
        "acts": record.header.acts,
        "waiting_requests": len(waiting(record, store)),
        "accepted_changes": sorted({f for e in record.header.environments for f in e.accepted}),
        "trials": [_trial(record, store, trial, mirror.run_id(trial)) for trial in record.trials],
    }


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


def _baseline(record: Record) -> BaselineStatus | None:
    if not record.baseline:
        return None
    found = gain(record)
    return {
        "trial": record.baseline.number,
        "value": found.value if found else None,
        "gain": found.gain if found else None,
        "exceeds_noise": found.exceeds_noise if found else None,
        "confirmed": bool(found and found.confirmed),
    }


def _trial(record: Record, store: SweepStore, trial: Trial, run_id: str | None) -> TrialStatus:
    goal, has_failed = record.goal, record.state(trial) == "failed"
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
        "traceback": str(store.traceback_file(trial.number)) if has_failed else None,
        "run_id": run_id,
    }
