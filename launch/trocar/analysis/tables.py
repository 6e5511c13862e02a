"""A record as rows, for analysis elsewhere. All rows of a table have the same keys."""

from collections.abc import Sequence
from typing import Any

from trocar.store.record import Record
from trocar.text import as_text, flatten

Rows = list[dict[str, Any]]


def trial_rows(records: Sequence[Record]) -> Rows:
    """A row for each trial, with its parameters and the metrics of its best epoch."""
    rows = []
    for record in records:
        for trial in record.trials:
            best = trial.best_metrics(record.goal) if trial.scored else {}
            rows.append(
                {
                    "sweep": record.space.name,
                    "trial": trial.number,
                    "state": record.state(trial),
                    "is_baseline": trial is record.baseline,
                    "error": trial.failure and trial.failure.cause,
                    "broken_constraints": ", ".join(trial.broken(record.goal)) or None,
                    "seed": trial.seed,
                    "confirms": trial.confirms,
                    "fold_videos": trial.fold["val"] if trial.fold else None,
                    "epochs": trial.epochs,
                    "seconds": trial.seconds,
                    "best_epoch": trial.scoring_epoch(record.goal) if trial.scored else None,
                    "metrics_version": record.header.metrics_version,
                    "value": best.get(record.goal.objective),
                    **{f"params.{key}": value for key, value in flatten(trial.params) if key},
                    **{f"choices.{key}": value for key, value in trial.choices.items()},
                    **{f"metrics.{key}": value for key, value in best.items()},
                }
            )
    return _aligned(rows)


def epoch_rows(records: Sequence[Record]) -> Rows:
    return _aligned(
        [
            {
                "sweep": record.space.name,
                "trial": trial.number,
                "epoch": index,
                "seconds": epoch.seconds,
                **{f"metrics.{key}": value for key, value in epoch.metrics.items()},
            }
            for record in records
            for trial in record.trials
            for index, epoch in enumerate(trial.history, 1)
        ]
    )


def _aligned(rows: Rows) -> Rows:
    """A column that mixes kinds of value, as a choice may, becomes text."""
    columns = {}
    for name in dict.fromkeys(key for row in rows for key in row):
        values = [row.get(name) for row in rows]
        kinds = {type(value) for value in values if value is not None}
        if not (kinds <= {int, float} or kinds == {bool}):
            values = [None if value is None else as_text(value) for value in values]
        columns[name] = values
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
