"""A sweep's status as plain data."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

from trocar.store.home import Home, HomePath, SweepFolder
from trocar.store.ranking import finalists, pareto_front, too_close, winner
from trocar.store.record import Record
from trocar.store.trial import Trial
from trocar.tracking.mirror.sync_state import SyncState

Status = dict[str, Any]


def status(name: str, *, home: HomePath = None) -> Status:
    """A sweep's trials and its best one, as `trocar status --json` prints them."""
    folder = Home.at(home).existing_sweep(name)
    return summarize(Record.read(folder), folder)


def traceback_file(folder: SweepFolder, trial: Trial) -> Path | None:
    """The file that holds a failed trial's traceback. Older sweeps have it in the record only."""
    if not trial.failure or trial.failure.kind == "diverged":
        return None
    file = folder.traceback(trial.number)
    return file if file.exists() else folder.journal


def summarize(record: Record, folder: SweepFolder) -> Status:
    goal, sync_state = record.goal, SyncState.read(folder)
    best, confirmed = winner(record), finalists(record)
    front = pareto_front(record) if len(goal.directions) > 1 else []
    close = too_close(confirmed) if confirmed else []

    def describe(trial: Trial) -> dict[str, Any]:
        metrics = trial.best_metrics(goal) if trial.history else {}
        traceback = traceback_file(folder, trial)
        return {
            "number": trial.number,
            "state": record.state(trial),
            "params": trial.params,
            "resolved_params": trial.resolved,
            "environments": [asdict(each) for each in record.environments(trial)],
            "choices": trial.choices,
            "seed": trial.seed,
            "confirms": trial.confirms,
            "epochs": trial.epochs,
            "seconds": trial.seconds,
            "value": metrics[goal.objective] if trial.scored else None,
            "metrics": {name: metrics[name] for name in goal.metrics if trial.scored},
            "error": trial.failure.cause if trial.failure else None,
            "traceback": traceback and str(traceback),
            "run_id": sync_state.run_id(trial),
        }

    return {
        "name": record.space.name,
        "state": record.phase,
        "objective": goal.objective,
        "direction": goal.directions[goal.objective],
        "seconds": record.seconds,
        "run_id": sync_state.parent,
        "mlflow_is_behind": not record.running and sync_state.is_behind(folder),
        "best": best
        and {
            "trial": best.number,
            "value": best.value(goal),
            "epoch": best.best_epoch(goal),
            "confirmed": bool(confirmed),
            "floor": best.best_metrics(goal).get(f"{goal.objective}/floor"),
        },
        "finalists": [
            {
                "trial": finalist.trial.number,
                "mean": finalist.mean,
                "spread": finalist.spread,
                "values": finalist.values,
                "lost_seeds": finalist.lost,
                "tied_with_winner": finalist in close,
            }
            for finalist in confirmed
        ],
        "pareto": [trial.number for trial in front],
        "trials": [describe(trial) for trial in record.trials],
    }
