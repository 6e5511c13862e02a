"""The report's charts, each as an SVG image that is embedded in the page."""

import base64
import io
import itertools
import math
import warnings
from collections.abc import Callable, Sequence
from functools import wraps
from typing import Any, ParamSpec

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullFormatter

from trocar.reporting.effects import Analysis, Finding
from trocar.reporting.shapes import Parameter
from trocar.search.halving import rungs
from trocar.store.ranking import is_feasible, pareto_front, winner
from trocar.store.record import Record
from trocar.text.safety import plain
from trocar.text.values import brief
from trocar_spaces.tree import Choice

P = ParamSpec("P")

_ACCENT, _STRONG, _FAINT, _BAD = "#0b7a75", "#3d5a80", "#b4bcc6", "#c8553d"
_SHADE = "#dcefed"
_PANELS_ACROSS = 4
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


def _label(text: str, most: int = 40) -> str:
    return plain(text if len(text) <= most else f"{text[: most - 1]}…")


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
        kind = f"trial {trial.number}" if trial is best else record.state(trial)
        others = _STRONG if kind == "completed" else _BAD if trial.failure else _FAINT
        color = _ACCENT if trial is best else others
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
def scores_by_parameter(analysis: Analysis, objective: str) -> Figure:
    """A panel for each parameter, findings first. Only they get a colour and a fitted effect."""
    findings = {finding.parameter: finding for finding in analysis.findings}
    parameters = list(dict.fromkeys([*findings, *analysis.parameters]))
    rows = math.ceil(len(parameters) / _PANELS_ACROSS)
    figure = Figure((11.5, 2.6 * rows))
    panels = figure.subplots(rows, _PANELS_ACROSS, sharey=True, squeeze=False)
    for axes in panels[:, 0]:
        axes.set_ylabel(_label(objective))
    for axes, parameter in zip(panels.flat, parameters, strict=False):
        _panel(axes, parameter, analysis, findings.get(parameter))
    for axes in panels.flat[len(parameters) :]:
        axes.set_axis_off()
    return figure


def _panel(axes: Axes, parameter: Parameter, analysis: Analysis, finding: Finding | None) -> None:
    node, scores = parameter.node, analysis.values[parameter.active]
    color = _ACCENT if finding else _FAINT
    share = f" ({finding.importance:.0%})" if finding else ""
    axes.set_title(_label(node.name) + share, size=9, weight="bold" if finding else "normal")
    axes.tick_params(labelsize=8)
    if isinstance(node, Choice):
        options, places = parameter.options, parameter.positions
        # Spread sideways, so that equal scores do not hide each other.
        jitter = np.random.default_rng(0).uniform(-0.15, 0.15, len(places))
        axes.plot(places + jitter, scores, "o", markersize=3.5, color=color)
        names = [_label(brief(option), 18) for option in options]
        axes.set_xticks(range(len(names)), names)
        if len(names) * max(map(len, names)) > 36:
            axes.set_xticks(range(len(names)), names, rotation=30, ha="right")
        axes.set_xlim(-0.5, len(names) - 0.5)
        if finding:
            axes.hlines(finding.fitted, places - 0.3, places + 0.3, color=_STRONG)
            for option, _ in finding.best:
                place = options.index(option)
                axes.axvspan(place - 0.5, place + 0.5, color=_SHADE, zorder=0)
        return
    values = np.array(parameter.values, float)
    axes.plot(values, scores, "o", markersize=3.5, color=color)
    axes.xaxis.set_major_locator(MaxNLocator(4, integer=node.integer))
    if node.log:
        axes.set_xscale("log")
        if values.max() < 30 * values.min():
            axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
        axes.xaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:.3g}"))
        axes.xaxis.set_minor_formatter(NullFormatter())
    if finding:
        order = values.argsort()
        axes.plot(values[order], finding.fitted[order], color=_STRONG)
        for low, high in np.array(finding.best, float):
            axes.axvspan(low, high, color=_SHADE, zorder=0)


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
