"""A grid as the papers print an ablation: a row for each cell."""

import math
import statistics
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Any

from scipy.special import stdtrit

from trocar.analysis.naming import value_text
from trocar.analysis.noise import variance_factor
from trocar.analysis.ranking import finalists, ranked
from trocar.analysis.ties import Ties, find_ties
from trocar.store.record import Record
from trocar.store.trial import Trial
from trocar.text import brief, number
from trocar_spaces import Space
from trocar_spaces.tree import Choice, dimensions
from trocar_trainables import InputError, Table
from trocar_trainables.runtime.goal import Goal
from trocar_trainables.wording import suggest


@dataclass(frozen=True)
class AblationOptions:
    reference: int | None = None
    """A trial of the cell that the others are compared with. By default the first cell."""
    metrics: Sequence[str] = ()
    """Columns to add, such as one class's score."""


@dataclass(frozen=True)
class _Cell:
    searched: list[Trial]
    """Its full-length trials in the search."""
    repeats: list[Trial]
    on_folds: bool

    @property
    def counted(self) -> list[Trial]:
        """The runs behind its mean. A finalist's own score chose it, so only its repeats count."""
        return self.repeats if self.repeats or self.on_folds else self.searched


def ablation(record: Record, options: AblationOptions | None = None) -> Table | None:
    """None unless the sweep is a grid. Raises `InputError` if `options` do not fit it."""
    space, goal, options = record.space, record.goal, options or AblationOptions()
    if not space.is_grid:
        return None
    keys = {n.name: n for n, _ in dimensions(space.tree) if isinstance(n, Choice) and n.grid}
    on_folds = bool(record.header.folds)
    cells: dict[tuple[Any, ...], _Cell] = defaultdict(lambda: _Cell([], [], on_folds))

    def cell_of(choices: dict[str, Any]) -> _Cell:
        return cells[tuple(choices.get(key, ...) for key in keys)]

    for trial in record.searched:
        if record.state(trial) == "completed":
            cell_of(trial.choices).searched.append(trial)
    # With a range beside the grid, a cell has several trials. The best finalist stands for it.
    for finalist in reversed(confirmed := finalists(record)):
        # A mean that lacks a fold cannot be compared with the others.
        if not (on_folds and finalist.lost):
            cell_of(finalist.trial.choices).repeats[:] = finalist.in_order
    runs = [run.best_metrics(goal) for cell in cells.values() for run in cell.counted]
    metrics = _columns(record, {name: None for run in runs for name in run}, options.metrics)
    grid = space.cells
    reference = cell_of(
        grid[0] if options.reference is None else record.trial(options.reference).choices
    )
    rows, ties = [], find_ties(record)
    lost = {finalist.trial for finalist in confirmed if finalist.lost}
    for choices in grid:
        cell = cell_of(choices)
        best = [trial.best_metrics(goal) for trial in cell.counted]
        scores = (_mean_and_spread([b[name] for b in best if name in b]) for name in metrics)
        labels = (value_text(node, choices[k]) if k in choices else "" for k, node in keys.items())
        difference = "reference" if cell is reference else _difference(cell, reference, goal)
        standing = _standing(record, ties, cell.searched, lost) if ties else ""
        if on_folds and not cell.repeats:
            standing = "lacks a fold"
        runs_shown = cell.counted or cell.searched
        if breaking := sum(bool(run.broken(goal)) for run in runs_shown):
            some = f"{standing}; a constraint is broken in {breaking} of {len(runs_shown)} runs"
            standing = some if breaking < len(runs_shown) else "breaks a constraint"
        rows.append([*labels, *scores, difference, str(len(best)), standing])
    floors = [runs[0].get(f"{name}/floor") if runs else None for name in metrics]
    if any(floor is not None for floor in floors):
        scores = ("" if floor is None else number(floor) for floor in floors)
        rows.append(["a constant answer", *[""] * (len(keys) - 1), *scores, "", "", ""])
    return Table(
        space.name, [*keys, *metrics, "difference (95% interval)", "runs", "standing"], rows
    )


def _columns(record: Record, known: Iterable[str], asked: Sequence[str]) -> list[str]:
    known = list(known)
    if unknown := [name for name in asked if known and name not in known]:
        raise InputError(*(f"--metric: no trial has {n!r}: {suggest(n, known)}" for n in unknown))
    return list(
        dict.fromkeys([*record.goal.metrics, *_summary_metrics(record.space, known), *asked])
    )


def _difference(cell: _Cell, reference: _Cell, goal: Goal) -> str:
    """The objective's mean difference over the seeds or folds that both cells were trained with."""
    paired = {run.setting: run.value(goal) for run in reference.repeats}
    gaps = [run.value(goal) - paired[run.setting] for run in cell.repeats if run.setting in paired]
    if len(gaps) > 1:
        variance = statistics.variance(gaps) * variance_factor(len(gaps), cell.on_folds)
        gap, margin = statistics.fmean(gaps), stdtrit(len(gaps) - 1, 0.975) * math.sqrt(variance)
        return f"{gap:+.4f} ({gap - margin:+.4f} to {gap + margin:+.4f})"
    if cell.on_folds or not (cell.searched and reference.searched):
        return ""
    ours, theirs = ([run.value(goal) for run in each.searched] for each in (cell, reference))
    return f"{statistics.fmean(ours) - statistics.fmean(theirs):+.4f} (one seed)"


def _summary_metrics(space: Space, names: Iterable[str]) -> list[str]:
    """The validation metrics, without losses, floors and the scores of single classes."""
    hidden = ["*loss*", "*/floor"]
    # The report can be made where the user's pipeline cannot be imported.
    with suppress(InputError):
        hidden += () if space.metrics else space.capabilities.class_metrics
    return [
        name
        for name in names
        if name.startswith("val/") and not any(fnmatchcase(name, pattern) for pattern in hidden)
    ]


def _standing(record: Record, ties: Ties, runs: list[Trial], lost: set[Trial]) -> str:
    """What the verdict says of a cell, in words that need no legend beside the table."""
    own = ranked(runs, record.goal)
    if not own:
        return ""
    top = [ties.leader, *ties.tied]
    shown = next((trial for trial in top if trial in own), own[0])
    if shown not in top:
        text = f"loses {'folds' if record.header.folds else 'seeds'}" if shown in lost else "behind"
    elif any(trial not in own for trial in top):
        text = "tied for best"
    else:
        text = "winner" if ties.confirmed else "ahead"
    if not ties.confirmed:
        text += " (one seed)"
    if (twin := ties.duplicates.get(shown)) and twin not in own:
        differing = {k: v for k, v in twin.choices.items() if shown.choices.get(k, ...) != v}
        text += f"; identical to {' '.join(f'{k}={brief(v)}' for k, v in differing.items())}"
    return text


def _mean_and_spread(values: list[float]) -> str:
    if len(values) < 2:
        return number(values[0]) if values else ""
    return f"{number(statistics.fmean(values))} ± {statistics.stdev(values):.4f}"
