"""A record as Arrow tables, for analysis elsewhere."""

from collections.abc import Sequence
from typing import Any

import pyarrow as pa

from trocar.store.record import Record
from trocar.text import as_text, flatten


def trials_table(records: Sequence[Record]) -> pa.Table:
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
    return _arrow(rows)


def epochs_table(records: Sequence[Record]) -> pa.Table:
    return _arrow(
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


def _arrow(rows: list[dict[str, Any]]) -> pa.Table:
    """A column that mixes kinds of value, as a choice may, becomes text."""
    columns = {}
    for name in dict.fromkeys(key for row in rows for key in row):
        values = [row.get(name) for row in rows]
        kinds = {type(value) for value in values if value is not None}
        if not (kinds <= {int, float} or kinds == {bool}):
            values = [None if value is None else as_text(value) for value in values]
        columns[name] = values
    return pa.table(columns)
