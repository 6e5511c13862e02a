"""The names, parameters, tags and statuses that a sweep and its trials have in MLflow."""

import re
from typing import Any

from trocar.analysis.ranking import finalists, winner
from trocar.store.record import Record, State
from trocar.store.trial import Trial
from trocar.text import as_text, brief, flatten
from trocar_spaces.keywords import VARIANT
from trocar_spaces.space import TRAINING_KEYS
from trocar_trainables.hashing import digest

LONGEST_TEXT = 4900
"""MLflow's columns for descriptions and tags hold 5,000 characters."""

STATUSES: dict[State, str] = {
    "running": "RUNNING",
    "paused": "SCHEDULED",
    "stopped": "KILLED",
    "completed": "FINISHED",
    "diverged": "FAILED",
    "failed": "FAILED",
}


def legal_name(name: str) -> str:
    """A metric or parameter name that MLflow accepts. Names that differed still differ."""
    parts = (re.sub(r"[^\w\-. :]", "_", part) for part in name.split("/"))
    legal = "/".join(
        "_" + part if part.startswith("..") or part in ("", ".") else part for part in parts
    )
    return name if legal == name and len(name) <= 230 else f"{legal[:220]} {digest(name)[:4]}"


def run_name(trial: Trial) -> str:
    """The number and the named choices, as in `007 resnet34 upernet lovasz`."""
    if trial.confirms is not None:
        return f"{trial.number:03d} {'fold' if trial.fold else 'repeat'} of {trial.confirms:03d}"
    words = [value for value in trial.choices.values() if isinstance(value, str)]
    words = words or [f"{key.split('.')[-1]}={brief(v)}" for key, v in trial.choices.items()][:3]
    return " ".join([f"{trial.number:03d}", *words])[:80]


def trial_params(record: Record, trial: Trial) -> dict[str, str]:
    """A trial's parameters as MLflow takes them: as text, under dotted names."""
    variants = {key: value for key, value in trial.choices.items() if key.endswith(VARIANT)}
    flat = dict(flatten(params)) if (params := record.resolved(trial)) else {}
    return {legal_name(key): as_text(value) for key, value in (flat | variants).items()}


def provenance(record: Record) -> dict[str, str]:
    """The tags that all of a sweep's runs have."""
    return {
        "trocar.sweep": record.space.name,
        "trocar.sweep_id": record.header.id,
        "trocar.data_fingerprint": record.header.fingerprint or "unknown",
        "mlflow.user": record.header.owner or "unknown",
        "mlflow.source.name": f"trocar sweep {record.space.name}",
        **{f"trocar.version.{name}": version for name, version in record.header.versions.items()},
    }


def trial_tags(record: Record, trial: Trial) -> dict[str, str]:
    """The tags that say which library versions trained a trial, and why it failed."""
    environments = record.environments(trial) or record.header.environments[-1:]
    tags = {}
    for library in {name for each in environments for name in each.versions}:
        versions = (each.versions[library] for each in environments if library in each.versions)
        tags[legal_name(f"trocar.version.{library}")] = ", ".join(dict.fromkeys(versions))
    if accepted := sorted({file for each in environments for file in each.accepted}):
        tags["trocar.accepted_changes"] = ", ".join(accepted)
    if record.goal.limits and trial.scored:
        tags["trocar.broken_constraints"] = ", ".join(trial.broken(record.goal)) or "none"
    if trial.number == record.header.baseline:
        tags["trocar.baseline"] = "yes"
    if trial.failure:
        tags["trocar.error"] = trial.failure.cause
    return {
        key: value.encode(errors="backslashreplace").decode()[:LONGEST_TEXT]
        for key, value in tags.items()
    }


def trial_config(record: Record, trial: Trial) -> dict[str, Any]:
    """A space that trains this trial again."""
    return {
        **record.space.model_dump(mode="json", include={*TRAINING_KEYS, "code"}),
        "budget": {"epochs": record.space.budget.epochs},
        "search": {"seed": trial.seed},
        "params": record.with_versions(record.resolved(trial)),
    }


def best_scores(record: Record, trial: Trial, within: int | None = None) -> dict[str, float]:
    """A trial's best epoch, or the best of its first `within`, and its goal's metrics there.

    These are logged as metrics of their own, since MLflow's table shows only last values.
    """
    metrics = trial.best_metrics(record.goal, within)
    names = [*record.goal.metrics, f"{record.goal.objective}/floor"]
    scores = {name: metrics[name] for name in names if name in metrics}
    return scores | {"epoch": trial.scoring_epoch(record.goal, within)}


def sweep_status(record: Record) -> str:
    """The status of a sweep's parent run."""
    if record.running:
        return "RUNNING"
    if not record.header.finished:
        return "KILLED"
    return "FINISHED" if winner(record) else "FAILED"


def sweep_row(record: Record) -> dict[str, Any]:
    """What `trocar list` shows of a record."""
    best = winner(record)
    return {
        "owner": record.header.owner or None,
        "state": record.phase,
        "trials": len(record.searched),
        "objective": record.goal.objective,
        "best": best and {"trial": best.number, "value": best.value(record.goal)},
    }


def sweep_tags(record: Record) -> dict[str, str]:
    tags: dict[str, str] = {"trocar.state": record.phase}
    if best := winner(record):
        tags["trocar.best_trial"] = str(best.number)
        tags["trocar.confirmed"] = "yes" if finalists(record) else "no: one seed"
    return tags
