"""A record as tables: for analysis elsewhere, and as the papers print an ablation."""

import statistics
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from fnmatch import fnmatchcase
from typing import Any

import pyarrow as pa

from trocar.reporting.choices import value_text
from trocar.store.ranking import finalists, is_feasible, ranked
from trocar.store.record import Record
from trocar.store.ties import Ties, find_ties
from trocar.store.trial import Trial
from trocar.text.values import as_text, brief, flatten, number
from trocar_spaces import Space
from trocar_spaces.tree import Choice, combinations, dimensions
from trocar_trainables import InputError, Table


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
                    "seed": trial.seed,
                    "confirms": trial.confirms,
                    "epochs": trial.epochs,
                    "seconds": trial.seconds,
                    "best_epoch": trial.best_epoch(record.goal) if trial.scored else None,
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


def ablation(record: Record) -> Table | None:
    """A row for each cell of a grid: its standing, and mean ± deviation of its full-length runs."""
    space, goal = record.space, record.goal
    if not space.is_grid:
        return None
    keys = {n.name: n for n, _ in dimensions(space.tree) if isinstance(n, Choice) and n.grid}
    runs: dict[tuple[Any, ...], list[Trial]] = defaultdict(list)
    for trial in record.trials:
        if record.state(trial) == "completed":
            runs[tuple(trial.choices.get(key, ...) for key in keys)].append(trial)
    seen = (name for cell in runs.values() for name in cell[0].best_metrics(goal))
    metrics = list(dict.fromkeys([*goal.metrics, *_summary_metrics(space, seen)]))
    rows, outcome = [], find_ties(record)
    lost = {finalist.trial for finalist in finalists(record) if finalist.lost}
    for cell in combinations(space.tree, grid_only=True):
        own = runs[tuple(cell.get(key, ...) for key in keys)]
        best = [trial.best_metrics(goal) for trial in own]
        scores = (_mean_and_spread([b[name] for b in best if name in b]) for name in metrics)
        standing = _standing(record, outcome, own, lost) if outcome else ""
        labels = (value_text(node, cell[key]) if key in cell else "" for key, node in keys.items())
        rows.append([*labels, *scores, str(len(best)), standing])
    some = next((cell[0].best_metrics(goal) for cell in runs.values() if cell), {})
    if any(floors := [some.get(f"{name}/floor") is not None for name in metrics]):
        scores = (
            number(some[f"{n}/floor"]) if has else ""
            for n, has in zip(metrics, floors, strict=True)
        )
        rows.append(["a constant answer", *[""] * (len(keys) - 1), *scores, "", ""])
    return Table(space.name, [*keys, *metrics, "runs", "standing"], rows)


def _summary_metrics(space: Space, names: Iterable[str]) -> list[str]:
    """The validation metrics, without losses, floors and the scores of single classes."""
    hidden = ["*loss*", "*/floor"]
    # The report can be made where the user's pipeline cannot be imported.
    with suppress(InputError):
        hidden += space.capabilities.class_metrics
    return [
        name
        for name in names
        if name.startswith("val/") and not any(fnmatchcase(name, pattern) for pattern in hidden)
    ]


def _standing(record: Record, outcome: Ties, runs: list[Trial], lost: set[Trial]) -> str:
    """What the verdict says of a cell, in words that need no legend beside the table."""
    own = ranked((run for run in runs if run.confirms is None), record.goal)
    if not own:
        return ""
    top = [outcome.leader, *outcome.tied]
    shown = next((trial for trial in top if trial in own), own[0])
    if shown not in top:
        text = "loses seeds" if shown in lost else "behind"
    elif any(trial not in own for trial in top):
        text = "tied for best"
    else:
        text = "winner" if outcome.confirmed else "ahead"
    if not is_feasible(shown, record.goal):
        text = "breaks a constraint"
    elif not outcome.confirmed:
        text += " (one seed)"
    if (twin := outcome.duplicates.get(shown)) and twin not in own:
        differing = {k: v for k, v in twin.choices.items() if shown.choices.get(k, ...) != v}
        text += f"; identical to {' '.join(f'{k}={brief(v)}' for k, v in differing.items())}"
    return text


def _mean_and_spread(values: list[float]) -> str:
    if len(values) < 2:
        return number(values[0]) if values else ""
    return f"{number(statistics.fmean(values))} ± {statistics.stdev(values):.4f}"
