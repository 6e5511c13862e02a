"""What matters most: the significant parameters, among trials trained for equally long."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby

import numpy as np
from scipy.special import stdtrit

from trocar.analysis.naming import value_text
from trocar.reporting.selection import (
    Parameter,
    Remainder,
    Terms,
    curves,
    outlier_limit,
    robust_fit,
    select,
    without,
)
from trocar.search.samplers.gaussian_process import one_thread
from trocar.search.scores import Floats, Mask
from trocar.store.record import Record
from trocar.store.trial import Trial
from trocar_spaces.tree import Choice, Label, Range, dimensions
from trocar_trainables.runtime.goal import Goal

FEWEST_TRIALS = 4
_FEWEST_SURVIVORS = 10
_BEST_EPOCHS = 3
FALSE_FINDINGS = 0.04
"""The share of sweeps in which a parameter is named although none matters, all rungs together."""
_SIGNIFICANCE_LEVEL = 0.03
"""Below `FALSE_FINDINGS`, since a sampler that learns makes chance patterns likelier."""
_LATER_SHARE = 0.2
"""The part of that level which goes to the later rung. It has fewer trials, so less to gain."""
_NEAR_TOP = 0.1
"""A value is among a curve's best if it lies within this part of the curve's height of its top."""
_LEAST_CHANCE = 0.1
"""A value is in the best range if it has at least this probability of being near the top."""


@dataclass(frozen=True)
class Finding:
    parameter: Parameter
    importance: float
    """The share of the variation between trials that it accounts for."""
    fitted: Floats
    """The objective that it predicts for each trial that has it, other findings being average."""
    best: list[tuple[Label, Label]]
    """The options, or the parts of a range, that may be the best: each from one value to another.

    Empty if no value can be ruled out.
    """

    @property
    def name(self) -> str:
        return self.parameter.node.name

    @property
    def best_text(self) -> str:
        texts = ([value_text(self.parameter.node, end) for end in span] for span in self.best)
        return " or ".join(" to ".join(dict.fromkeys(ends)) for ends in texts)


@dataclass(frozen=True)
class Analysis:
    epoch: int
    survivors_only: bool
    values: Floats
    """Each trial's objective, over its best epochs."""
    broken: Mask
    """Which trials break a constraint by then."""
    parameters: list[Parameter]
    """Those that differ between the trials."""
    findings: list[Finding]
    """The most important first."""


@one_thread()
def analyses(record: Record) -> list[Analysis]:
    """At the first rung, which every trial reaches, and at the last one that enough did."""
    steps = record.space.rungs
    reached = {rung: _outcomes(record, rung) for rung in steps}
    later = [rung for rung in steps[1:] if len(reached[rung]) >= _FEWEST_SURVIVORS]
    shares = {steps[0]: 1 - _LATER_SHARE, later[-1]: _LATER_SHARE} if later else {steps[0]: 1}
    found = []
    for rung, share in shares.items():
        values = np.array(list(reached[rung].values()))
        if len(values) < FEWEST_TRIALS or not np.ptp(values):
            continue
        choices = [trial.choices for trial in reached[rung]]
        sampled = (Parameter.sampled(node, choices) for node, _ in dimensions(record.space.tree))
        if parameters := [parameter for parameter in sampled if len(set(parameter.values)) > 1]:
            findings = _findings(parameters, values, record.goal.sign, share * _SIGNIFICANCE_LEVEL)
            broken = np.array([bool(trial.broken(record.goal, rung)) for trial in reached[rung]])
            found.append(Analysis(rung, rung != steps[0], values, broken, parameters, findings))
    return found


def _outcomes(record: Record, rung: int) -> dict[Trial, float]:
    """Each trial's score up to a rung. One that diverged on its way counts as the worst."""
    goal = record.goal
    trials = [trial for trial in record.searched if trial.epochs >= rung]
    if record.space.is_grid:
        # Cells that differ in a setting without effect are one run, which is evidence only once.
        runs: dict[tuple[float, ...], Trial] = {}
        for trial in trials:
            runs.setdefault(tuple(e.metrics[goal.objective] for e in trial.history[:rung]), trial)
        trials = list(runs.values())
    values = {trial: _score(trial, goal, rung) for trial in trials}
    if not values:
        return {}
    worst = min(values.values(), key=lambda value: goal.sign * value)
    diverged = (trial for trial in record.searched if record.state(trial) == "diverged")
    return values | {trial: worst for trial in diverged if trial.epochs < rung <= trial.target}


def _score(trial: Trial, goal: Goal, rung: int) -> float:
    """The mean of its best few epochs, which is less noisy than the single best.

    Constraints play no part, since the findings are about the objective.
    """
    epochs = sorted((epoch.metrics for epoch in trial.history[:rung]), key=goal.gains, reverse=True)
    best = epochs[: min(_BEST_EPOCHS, math.ceil(rung / 2))]
    return statistics.fmean(metrics[goal.objective] for metrics in best)


def _findings(
    parameters: Sequence[Parameter], values: Floats, sign: int, level: float
) -> list[Finding]:
    gains = sign * values
    terms = select(parameters, gains, level)
    if not terms:
        return []
    remainders = {p: Remainder(gains, without(terms, p)) for p in terms}
    # For a range, the likeliest curve alone: it is what the best range is read from.
    shapes = {
        p: term if isinstance(p.node, Choice) else remainders[p].term(p)[:, :1]
        for p, term in terms.items()
    }
    mean, effects = _effects(shapes, values)
    residuals = values - mean - sum(effects.values())
    limit = outlier_limit(residuals)
    variation = sum(effect.var() for effect in effects.values())
    variation += residuals.clip(-limit, limit).var()
    findings = [
        Finding(
            parameter,
            float(effect.var() / variation) if variation else 0,
            mean + effect[parameter.active],
            _best_parts(parameter, parameter.node, remainders[parameter])
            if isinstance(parameter.node, Range)
            else _best_options(parameter, remainders[parameter]),
        )
        for parameter, effect in effects.items()
    ]
    return sorted(findings, key=lambda finding: -finding.importance)


def _effects(terms: Terms, values: Floats) -> tuple[float, dict[Parameter, Floats]]:
    """An additive model: the mean, and what each parameter adds to each trial."""
    fit = robust_fit(np.column_stack([np.ones(len(values)), *terms.values()]), values)
    ends = np.cumsum([term.shape[1] for term in terms.values()])
    parts = zip(terms.items(), np.split(fit[1:], ends[:-1]), strict=True)
    return float(fit[0]), {parameter: term @ part for (parameter, term), part in parts}


def _best_options(parameter: Parameter, remainder: Remainder) -> list[tuple[Label, Label]]:
    """Those that no other beats in a one-sided t test at 95%, with Bonferroni's correction."""
    options, explained = parameter.options, remainder.explained
    columns = parameter.columns()
    columns -= explained @ (explained.T @ columns)
    solver = np.linalg.pinv(columns, 1e-9)
    levels = solver @ remainder.scores
    freedom = max(1, len(explained) - explained.shape[1] - len(options) + 1)
    noise = np.sqrt(np.sum((remainder.scores - columns @ levels) ** 2) / freedom)
    errors = noise * np.linalg.norm(solver[:, None] - solver, axis=2)
    margins = stdtrit(freedom, 1 - 0.05 / (len(options) - 1)) * errors + 1e-9
    beaten = (levels - levels[:, None] > margins).any(axis=1)
    best = [(options[i], options[i]) for i in np.argsort(-levels, kind="stable") if not beaten[i]]
    return best if beaten.any() else []


def _best_parts(
    parameter: Parameter, node: Range, remainder: Remainder
) -> list[tuple[Label, Label]]:
    """Where, within what was tried, the curves that fit the trials are near their tops."""
    tried = parameter.positions
    values = sorted({node.at(place) for place in np.linspace(tried.min(), tried.max(), 101)})
    weights = remainder.curve_weights(parameter)
    heights = curves(np.array([node.centre(value) for value in values])) * np.sign(weights)
    chances = (heights >= heights.max(axis=0) - _NEAR_TOP * np.ptp(heights, axis=0)) @ abs(weights)
    possible = chances >= _LEAST_CHANCE
    groups = groupby(zip(values, possible, strict=True), key=lambda pair: pair[1])
    parts = [[value for value, _ in group] for is_possible, group in groups if is_possible]
    return [] if possible.all() else [(part[0], part[-1]) for part in parts]
