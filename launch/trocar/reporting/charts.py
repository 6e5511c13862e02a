"""The report's charts about the search."""

import itertools
import math
import re
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullLocator

from trocar.analysis.naming import value_text
from trocar.analysis.ranking import is_feasible, pareto_front, winner
from trocar.reporting.effects import Analysis, Finding
from trocar.reporting.selection import Parameter
from trocar.search.scores import Floats
from trocar.store.record import Record
from trocar_spaces.tree import Choice
from trocar_trainables.illustrations import ACCENT, BAD, FAINT, STRONG, Picture, chart, label

_SHADE = "#dcefed"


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
        goal, is_alone = record.goal, len(records) == 1
        times, values = _best_so_far(record)
        name = "the best so far" if is_alone else record.space.name
        if values:
            axes.step(
                np.divide(times, size), values, where="post", color=color, label=name, linewidth=2
            )
        if record.baseline and record.state(record.baseline) == "completed":
            name = f"the baseline, trial {record.baseline.number}" if is_alone else ""
            shade = "black" if is_alone else color
            axes.axhline(
                record.baseline.value(goal), label=name, color=shade, linestyle="--", linewidth=1
            )
    axes.set_xlim(left=0)
    axes.ticklabel_format(useOffset=False)
    if axes.get_legend_handles_labels()[0]:
        figure.legend(loc="outside upper center", ncols=2)
    return figure


def _best_so_far(record: Record) -> tuple[list[float], list[float]]:
    """Training times, and the best value by each. A first trial's rise is not the search's gain.

    So it begins once the baseline, or else any trial, has trained to full length.
    """
    goal, spent, best, points = record.goal, 0.0, -math.inf, []
    completed = [trial for trial in record.searched if record.state(trial) == "completed"]
    firsts = [record.baseline] if record.baseline in completed else completed
    start = min((trial.clock[-1] for trial in firsts if trial), default=0)
    epochs = [(at, e, t) for t in record.trials for at, e in zip(t.clock, t.history, strict=False)]
    for at, epoch, trial in sorted(epochs, key=lambda item: item[0]):
        # Building a trial's stages is training too.
        spent += epoch.seconds + trial.setup_seconds * (epoch is trial.history[0])
        if trial.scored and trial.confirms is None and not goal.violation(epoch.metrics):
            best = max(best, goal.sign * epoch.metrics[goal.objective])
        if at >= start and best > -math.inf:
            points.append((spent, goal.sign * best))
    return [time for time, _ in points], [value for _, value in points]


@chart("Each trial's learning curve")
def learning_curves(record: Record) -> Figure:
    objective, best = record.goal.objective, winner(record)
    figure, axes = _figure("epoch", objective)
    for rung in record.space.rungs[:-1]:
        axes.axvline(rung, color=FAINT, linestyle=":", linewidth=1)
    # The trials of a kind are one line with gaps, which is quick to draw.
    kinds = defaultdict[tuple[tuple[int, str, str], bool], list[tuple[float, float]]](list)
    for trial in (trial for trial in record.trials if trial.history):
        state: str = record.state(trial)
        kind = (
            (1, state, STRONG)
            if state == "completed"
            else (0, state, BAD if trial.failure else FAINT)
        )
        if trial is best:
            kind = (
                3,
                f"trial {trial.number}" + ", the baseline" * (trial is record.baseline),
                ACCENT,
            )
        elif trial is record.baseline:
            kind = (2, "the baseline", "black")
        curve = [(at, epoch.metrics[objective]) for at, epoch in enumerate(trial.history, 1)]
        kinds[kind, bool(trial.broken(record.goal))] += [*curve, (math.nan, math.nan)]
    for ((layer, name, color), is_broken), points in sorted(kinds.items()):
        epochs, values = np.transpose(points)
        axes.plot(
            epochs,
            values,
            color=color,
            linewidth=max(1, 0.7 * layer),
            alpha=0.35 if layer < 2 and len(record.trials) > 100 else 1,
            linestyle="--" if is_broken else "-",
            marker="o",
            markersize=3,
            markevery=list(np.flatnonzero(np.isnan(epochs)) - 1),
            label=name + ", breaks a constraint" * is_broken,
        )
    if best and (floor := best.best_metrics(record.goal).get(f"{objective}/floor")) is not None:
        axes.axhline(floor, color="black", linestyle="--", linewidth=1, label="a constant answer")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    figure.legend(loc="outside upper center", ncols=3)
    return figure


def scores_by_parameter(analysis: Analysis, objective: str) -> list[Picture]:
    """A panel for each parameter, findings first. Only they get a colour and a fitted effect."""
    findings = {finding.parameter: finding for finding in analysis.findings}
    parameters = dict.fromkeys([*findings, *analysis.parameters])
    return [_panel(each, analysis, findings.get(each), objective) for each in parameters]


@chart("Each trial's score against a parameter")
def _panel(
    parameter: Parameter, analysis: Analysis, finding: Finding | None, objective: str
) -> Figure:
    node, scores = parameter.node, analysis.values[parameter.active]
    broken, color = analysis.broken[parameter.active], ACCENT if finding else FAINT
    figure = Figure((3.6, 2.5))
    axes = figure.add_subplot()
    title = _wrapped(node.name, 40) + (f" ({finding.importance:.0%})" if finding else "")
    figure.suptitle(title, size=10, weight="bold" if finding else "normal")
    axes.tick_params(labelsize=9)
    margin = 0.05 * np.ptp(analysis.values)
    limits = analysis.values.min() - margin, analysis.values.max() + margin

    def draw_trials(across: Floats, up: Floats) -> None:
        for shown, marker in ((~broken, "o"), (broken, "x")):
            axes.plot(across[shown], up[shown], marker, markersize=3.5, color=color)

    if isinstance(node, Choice):
        # A row for each option, which leaves room for its whole name.
        options, places = parameter.options, parameter.positions
        names = [_wrapped(value_text(node, option), 20) for option in options]
        lines = max(name.count("\n") + 1.5 for name in names)
        figure.set_figheight(max(2.5, 0.9 + 0.16 * lines * len(names)))
        # Spread out, so that equal scores do not hide each other.
        draw_trials(scores, places + np.random.default_rng(0).uniform(-0.15, 0.15, len(places)))
        axes.set_yticks(range(len(names)), names)
        axes.set(xlabel=label(objective), xlim=limits, ylim=(len(names) - 0.5, -0.5))
        axes.xaxis.set_major_locator(MaxNLocator(4))
        if finding:
            axes.vlines(finding.fitted, places - 0.3, places + 0.3, color=STRONG)
            for place in (options.index(option) for option, _ in finding.best):
                axes.axhspan(place - 0.5, place + 0.5, color=_SHADE, zorder=0)
        return figure
    values = np.array(parameter.values, float)
    draw_trials(values, scores)
    axes.set(ylabel=label(objective), ylim=limits)
    axes.xaxis.set_major_locator(MaxNLocator(4, integer=node.integer))
    if node.log:
        axes.set_xscale("log")
        if values.max() < 30 * values.min():
            axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
        axes.xaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
        axes.xaxis.set_minor_locator(NullLocator())
    if finding:
        order = values.argsort()
        axes.plot(values[order], finding.fitted[order], color=STRONG)
        for low, high in np.array(finding.best, float):
            axes.axvspan(low, high, color=_SHADE, zorder=0)
    return figure


def _wrapped(text: str, width: int) -> str:
    """Lines break after a space, a dot or an underscore, where there is one."""
    pieces = re.findall(rf".{{1,{width}}}(?:(?<=[ ._])|$)|.{{{width}}}", label(text, 10 * width))
    return "\n".join(pieces)


@chart("The Pareto front")
def trade_off(record: Record, other: str) -> Figure:
    goal, front = record.goal, pareto_front(record)
    figure, axes = _figure(other, goal.objective)
    scored = {trial: trial.best_metrics(goal) for trial in record.searched if trial.scored}
    places = {trial: (metrics[other], metrics[goal.objective]) for trial, metrics in scored.items()}
    for trials, marker, color in (
        ([t for t in places if is_feasible(t, goal) and t not in front], "o", FAINT),
        ([t for t in places if not is_feasible(t, goal)], "x", FAINT),
        (front, "o", ACCENT),
    ):
        axes.plot(
            [places[t][0] for t in trials], [places[t][1] for t in trials], marker, color=color
        )
    axes.margins(0.1)
    axes.autoscale_view()
    # Each number is on the front's free side, unless it would cover a better trial's.
    across, up = -1 if goal.directions.get(other, "min") == "min" else 1, goal.sign
    sides: Any = {"ha": "left" if across > 0 else "right", "va": "bottom" if up > 0 else "top"}
    taken, size = list[Floats](), (0.025 * len(str(len(record.trials))), 0.06)
    for trial in front:
        spot, text = axes.transLimits.transform(places[trial]), str(trial.number)
        if all((abs(spot - each) > size).any() for each in taken):
            axes.annotate(
                text, places[trial], (3 * across, 3 * up), textcoords="offset points", **sides
            )
            taken.append(spot)
    return figure
