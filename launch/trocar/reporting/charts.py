"""The report's charts about the search."""

import itertools
import math
from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullFormatter

from trocar.analysis.naming import value_text
from trocar.analysis.ranking import is_feasible, pareto_front, winner
from trocar.reporting.effects import Analysis, Finding
from trocar.reporting.selection import Parameter
from trocar.search.halving import rungs
from trocar.search.scores import Floats
from trocar.store.record import Record
from trocar_spaces.tree import Choice
from trocar_trainables.illustrations import ACCENT, BAD, FAINT, STRONG, chart, label

_SHADE = "#dcefed"
_PANELS_ACROSS = 4


def _figure(x: str, y: str, height: float = 3.6) -> tuple[Figure, Axes]:
    figure = Figure((5.6, height))
    return figure, figure.add_subplot(xlabel=label(x), ylabel=label(y))


@chart("The best score against training time")
def progress(records: Sequence[Record]) -> Figure:
    """The best value so far against training time, summed over workers."""
    total = max(sum(trial.total_seconds for trial in record.trials) for record in records)
    unit, size = (
        ("hours", 3600) if total > 7200 else ("minutes", 60) if total > 120 else ("seconds", 1)
    )
    figure, axes = _figure(
        f"{unit} of training, over all workers", f"best {records[0].goal.objective}"
    )
    for record, color in zip(records, itertools.cycle([ACCENT, BAD, STRONG, "#e0a030", "#7b5ea7"])):
        goal, spent, points = record.goal, 0.0, []
        epochs = [
            (at, e, t) for t in record.trials for at, e in zip(t.clock, t.history, strict=False)
        ]
        for _, epoch, trial in sorted(epochs, key=lambda item: item[0]):
            # Building a trial's stages is training too.
            spent += (epoch.seconds + trial.setup_seconds * (epoch is trial.history[0])) / size
            if trial.scored and trial.confirms is None and not goal.violation(epoch.metrics):
                points.append((spent, goal.sign * epoch.metrics[goal.objective]))
        if points:
            # The line goes on to the sweep's whole cost, confirmation included.
            times, gains = np.array([*points, (spent, points[-1][1])]).T
            best = goal.sign * np.maximum.accumulate(gains)
            axes.step(times, best, where="post", color=color, label=record.space.name)
    if len(records) > 1 and axes.lines:
        axes.legend()
    return figure


@chart("Each trial's learning curve")
def learning_curves(record: Record) -> Figure:
    objective, best = record.goal.objective, winner(record)
    figure, axes = _figure("epoch", objective)
    for rung in rungs(record.space)[:-1]:
        axes.axvline(rung, color=FAINT, linestyle=":", linewidth=1)
    labelled = set()
    for trial in sorted(record.trials, key=lambda trial: (trial is best, trial.epochs)):
        if not trial.history:
            continue
        kind = f"trial {trial.number}" if trial is best else record.state(trial)
        others = STRONG if kind == "completed" else BAD if trial.failure else FAINT
        color = ACCENT if trial is best else others
        if broken := trial.broken(record.goal):
            kind += ", breaks a constraint"
        axes.plot(
            range(1, trial.epochs + 1),
            [epoch.metrics[objective] for epoch in trial.history],
            color=color,
            linewidth=2.2 if trial is best else 1,
            linestyle="--" if broken else "-",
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


@chart("Each trial's score against each parameter")
def scores_by_parameter(analysis: Analysis, objective: str) -> Figure:
    """A panel for each parameter, findings first. Only they get a colour and a fitted effect."""
    findings = {finding.parameter: finding for finding in analysis.findings}
    parameters = list(dict.fromkeys([*findings, *analysis.parameters]))
    rows = math.ceil(len(parameters) / _PANELS_ACROSS)
    figure = Figure((11.5, 2.6 * rows))
    panels = figure.subplots(rows, _PANELS_ACROSS, sharey=True, squeeze=False)
    for axes in panels[:, 0]:
        axes.set_ylabel(label(objective))
    for axes, parameter in zip(panels.flat, parameters, strict=False):
        _panel(axes, parameter, analysis, findings.get(parameter))
    for axes in panels.flat[len(parameters) :]:
        axes.set_axis_off()
    return figure


def _panel(axes: Axes, parameter: Parameter, analysis: Analysis, finding: Finding | None) -> None:
    node, scores = parameter.node, analysis.values[parameter.active]
    color = ACCENT if finding else FAINT
    share = f" ({finding.importance:.0%})" if finding else ""
    axes.set_title(label(node.name) + share, size=9, weight="bold" if finding else "normal")
    axes.tick_params(labelsize=8)

    def draw_trials(places: Floats) -> None:
        broken = analysis.broken[parameter.active]
        for shown, marker in ((~broken, "o"), (broken, "x")):
            axes.plot(places[shown], scores[shown], marker, markersize=3.5, color=color)

    if isinstance(node, Choice):
        options, places = parameter.options, parameter.positions
        # Spread sideways, so that equal scores do not hide each other.
        jitter = np.random.default_rng(0).uniform(-0.15, 0.15, len(places))
        draw_trials(places + jitter)
        names = [label(value_text(node, option), 22) for option in options]
        axes.set_xticks(range(len(names)), names)
        if len(names) * max(map(len, names)) > 36:
            axes.set_xticks(range(len(names)), names, rotation=30, ha="right")
        axes.set_xlim(-0.5, len(names) - 0.5)
        if finding:
            axes.hlines(finding.fitted, places - 0.3, places + 0.3, color=STRONG)
            for option, _ in finding.best:
                place = options.index(option)
                axes.axvspan(place - 0.5, place + 0.5, color=_SHADE, zorder=0)
        return
    values = np.array(parameter.values, float)
    draw_trials(values)
    axes.xaxis.set_major_locator(MaxNLocator(4, integer=node.integer))
    if node.log:
        axes.set_xscale("log")
        if values.max() < 30 * values.min():
            axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
        axes.xaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
        axes.xaxis.set_minor_formatter(NullFormatter())
    if finding:
        order = values.argsort()
        axes.plot(values[order], finding.fitted[order], color=STRONG)
        for low, high in np.array(finding.best, float):
            axes.axvspan(low, high, color=_SHADE, zorder=0)


@chart("The Pareto front")
def trade_off(record: Record, other: str) -> Figure:
    goal, front = record.goal, pareto_front(record)
    figure, axes = _figure(other, goal.objective)
    for trial in record.searched:
        if trial.scored:
            metrics = trial.best_metrics(goal)
            place = metrics[other], metrics[goal.objective]
            marker = "o" if is_feasible(trial, goal) else "x"
            axes.plot(*place, marker, color=ACCENT if trial in front else FAINT)
            if trial in front:
                axes.annotate(str(trial.number), place, (4, 4), textcoords="offset points")
    return figure
