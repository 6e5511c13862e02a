"""The report's charts, each as an SVG image that is embedded in the page."""

import base64
import io
import itertools
import warnings
from collections.abc import Callable, Sequence
from functools import wraps
from typing import Any, ParamSpec

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, MaxNLocator, NullFormatter

from trocar.record.record import Record
from trocar.record.standings import is_feasible, pareto_front, winner
from trocar.reporting.effects import Analysis
from trocar.search.halving import rungs
from trocar.terminal import plain

P = ParamSpec("P")

_ACCENT, _STRONG, _FAINT, _BAD = "#0b7a75", "#3d5a80", "#b4bcc6", "#c8553d"
_STYLE: Any = {
    # Users' names are not TeX, and the browser has fonts for scripts that matplotlib lacks.
    "text.parse_math": False,
    "svg.fonttype": "none",
    "font.size": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
    "figure.constrained_layout.use": True,
}


def _chart(draw: Callable[P, Figure]) -> Callable[P, str]:
    @wraps(draw)
    def as_uri(*args: P.args, **kwargs: P.kwargs) -> str:
        image = io.BytesIO()
        with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph")
            draw(*args, **kwargs).savefig(image, format="svg", metadata={"Date": None})
        return f"data:image/svg+xml;base64,{base64.b64encode(image.getvalue()).decode()}"

    return as_uri


def _figure(x: str, y: str, height: float = 3.6) -> tuple[Figure, Axes]:
    figure = Figure((5.6, height))
    return figure, figure.add_subplot(xlabel=_label(x), ylabel=_label(y))


def _label(text: str) -> str:
    return plain(text if len(text) <= 40 else f"{text[:39]}…")


@_chart
def progress(records: Sequence[Record]) -> Figure:
    """The best value so far against training time, summed over workers."""
    total = max(sum(trial.seconds for trial in record.trials) for record in records)
    unit, size = (
        ("hours", 3600) if total > 7200 else ("minutes", 60) if total > 120 else ("seconds", 1)
    )
    figure, axes = _figure(
        f"{unit} of training, over all workers", f"best {records[0].goal.objective}"
    )
    for record, color in zip(
        records, itertools.cycle([_ACCENT, _BAD, _STRONG, "#e0a030", "#7b5ea7"])
    ):
        goal, spent, points = record.goal, 0.0, []
        epochs = [
            (at, e, t) for t in record.searched for at, e in zip(t.clock, t.history, strict=False)
        ]
        for _, epoch, trial in sorted(epochs, key=lambda item: item[0]):
            # Building a trial's stages is training too.
            spent += (epoch.seconds + trial.setup_seconds * (epoch is trial.history[0])) / size
            if trial.scored and not goal.violation(epoch.metrics):
                points.append((spent, goal.sign * epoch.metrics[goal.objective]))
        if points:
            times, gains = np.array(points).T
            best = goal.sign * np.maximum.accumulate(gains)
            axes.step(times, best, where="post", color=color, label=record.space.name)
    if len(records) > 1 and axes.lines:
        axes.legend()
    return figure


@_chart
def learning_curves(record: Record) -> Figure:
    objective, best = record.goal.objective, winner(record)
    figure, axes = _figure("epoch", objective)
    for rung in rungs(record.space)[:-1]:
        axes.axvline(rung, color=_FAINT, linestyle=":", linewidth=1)
    labelled = set()
    for trial in sorted(record.trials, key=lambda trial: (trial is best, trial.epochs)):
        if not trial.history:
            continue
        kind = "winner" if trial is best else record.state(trial)
        color = {"winner": _ACCENT, "completed": _STRONG}.get(
            kind, _BAD if trial.failure else _FAINT
        )
        axes.plot(
            range(1, trial.epochs + 1),
            [epoch.metrics[objective] for epoch in trial.history],
            color=color,
            linewidth=2.2 if trial is best else 1,
            marker="o",
            markersize=3,
            markevery=[-1],
            label=None if kind in labelled else kind,
        )
        labelled.add(kind)
    if best and (floor := best.best_metrics(record.goal).get(f"{objective}/floor")) is not None:
        axes.axhline(floor, color="black", linestyle="--", linewidth=1, label="a constant answer")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.legend()
    return figure


@_chart
def importance(analysis: Analysis) -> Figure:
    factors = analysis.factors
    figure, axes = _figure("% of the variation between trials", "", 1 + 0.3 * len(factors))
    axes.barh(range(len(factors)), [100 * f.importance for f in factors], 0.6, color=_ACCENT)
    axes.set_yticks(range(len(factors)), [_label(factor.name) for factor in factors])
    axes.invert_yaxis()
    return figure


@_chart
def effects(analysis: Analysis, objective: str) -> Figure:
    rows = [(factor, level) for factor in analysis.factors for level in (None, *factor.levels)]
    figure, axes = _figure(f"change in {objective}", "", 0.8 + 0.21 * len(rows))
    axes.axvline(0, color=_FAINT, linewidth=1)
    for row, (_, level) in enumerate(rows):
        if level:
            color = _ACCENT if level.is_clear else _FAINT
            axes.errorbar(level.effect, row, xerr=level.margin, fmt="o", markersize=4, color=color)
    names = [f"{_label(lv.label)} ({lv.trials})" if lv else _label(f.name) for f, lv in rows]
    axes.set_yticks(range(len(rows)), names)
    for text, (_, level) in zip(axes.get_yticklabels(), rows, strict=True):
        text.set_fontweight("normal" if level else "bold")
    axes.tick_params(left=False)
    axes.xaxis.set_major_locator(MaxNLocator(5))
    axes.set_ylim(len(rows) - 0.4, -0.6)
    return figure


@_chart
def trade_off(record: Record, other: str) -> Figure:
    goal, front = record.goal, pareto_front(record)
    figure, axes = _figure(other, goal.objective)
    for trial in record.searched:
        if trial.scored:
            metrics = trial.best_metrics(goal)
            place = metrics[other], metrics[goal.objective]
            marker = "o" if is_feasible(trial, goal) else "x"
            axes.plot(*place, marker, color=_ACCENT if trial in front else _FAINT)
            if trial in front:
                axes.annotate(str(trial.number), place, (4, 4), textcoords="offset points")
    return figure


@_chart
def iou_against_frequency(details: dict[str, Any]) -> Figure:
    figure, axes = _figure("share of training pixels", "IoU", 4.6)
    axes.set(xscale="log", ylim=(-0.03, 1.06))
    for name, share, iou in zip(
        details["classes"], details["frequency"], details["iou"], strict=True
    ):
        if share and iou is not None:
            axes.plot(share, iou, "o", color=_ACCENT)
            axes.annotate(
                _label(name), (share, iou), (0, 5), textcoords="offset points", ha="center", size=8
            )
    axes.margins(x=0.15)
    axes.xaxis.set_major_formatter(FuncFormatter(lambda share, _: f"{100 * share:g}%"))
    axes.xaxis.set_minor_formatter(NullFormatter())
    return figure


@_chart
def confusion(details: dict[str, Any]) -> Figure:
    counts = np.array(details["confusion"], float)
    shares = counts / counts.sum(1, keepdims=True).clip(min=1)
    names = [_label(name) for name in details["classes"]]
    figure, axes = _figure("predicted", "true", 4.6)
    axes.pcolormesh(shares, cmap="GnBu", vmin=0, vmax=1)
    size, centres = 8 if len(names) < 13 else 5, np.arange(len(names)) + 0.5
    axes.set_xticks(centres, names, rotation=45, ha="right", size=size)
    axes.set_yticks(centres, names, size=size)
    axes.invert_yaxis()
    for row, column in np.argwhere(shares >= 0.01):
        share = shares[row, column]
        color = "white" if share > 0.6 else "black"
        axes.text(
            centres[column],
            centres[row],
            f"{100 * share:.0f}",
            ha="center",
            va="center",
            size=size,
            color=color,
        )
    return figure
