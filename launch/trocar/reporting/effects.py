"""What each choice did to the objective, among trials trained for equally long.

A search tries good values together, so plain averages would credit each with the others' gains. An
additive model holds the others still. It is a ridge regression with a conjugate prior, which gives
t intervals even when there are fewer trials than options, and shrinks small groups towards zero.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.special import stdtrit

from trocar.record.record import Record
from trocar.record.trial import Trial
from trocar.search.halving import rungs
from trocar.values import brief
from trocar_spaces.tree import Choice, Dimension, dimensions

FEWEST_TRIALS = 4
_FEWEST_SURVIVORS = 10


@dataclass(frozen=True)
class Level:
    """An option, or a part of a range."""

    label: str
    trials: int
    effect: float
    """On the objective, against the average level of its dimension."""
    margin: float
    """Half the width of the effect's 95% interval."""

    @property
    def is_clear(self) -> bool:
        return abs(self.effect) > self.margin


@dataclass(frozen=True)
class Factor:
    name: str
    importance: float
    """The share of the variation between trials that it accounts for."""
    levels: list[Level]


@dataclass(frozen=True)
class Analysis:
    epoch: int
    trials: int
    survivors_only: bool
    factors: list[Factor]
    """The most important first."""


def analyses(record: Record) -> list[Analysis]:
    """At the first rung, which every trial reaches, and at the last one that enough did."""
    steps = rungs(record.space)
    reached = {
        rung: [trial for trial in record.searched if trial.scored and trial.epochs >= rung]
        for rung in steps
    }
    later = [rung for rung in steps[1:] if len(reached[rung]) >= _FEWEST_SURVIVORS]
    return [
        Analysis(rung, len(reached[rung]), rung != steps[0], factors)
        for rung in (steps[0], *later[-1:])
        if len(reached[rung]) >= FEWEST_TRIALS and (factors := _fit(record, reached[rung], rung))
    ]


def _fit(record: Record, trials: list[Trial], epoch: int) -> list[Factor]:
    goal = record.goal
    values = np.array([trial.best_metrics(goal, epoch)[goal.objective] for trial in trials])
    values = values - values.mean()
    levels = {node.name: _levels(node, trials) for node, _ in dimensions(record.space.tree)}
    levels = {name: found for name, found in levels.items() if len(found) > 1}
    if not (levels and values.any()):
        return []
    # trials × levels. Centred among the trials in which a dimension is active, so that a
    # conditional dimension does not stand in for the choice that activates it.
    blocks = [np.array(list(found.values()), float).T for found in levels.values()]
    shares = [block.sum(0) / block.sum() for block in blocks]
    blocks = [b - b.sum(1, keepdims=True) * s for b, s in zip(blocks, shares, strict=True)]
    design = np.hstack(blocks)
    covariance = np.linalg.inv(design.T @ design + np.eye(design.shape[1]))
    weights = covariance @ design.T @ values
    noise = values @ (values - design @ weights) / (len(trials) - 1)
    quantile = stdtrit(len(trials) - 1, 0.975)
    factors, start = [], 0
    for (name, found), block, share in zip(levels.items(), blocks, shares, strict=True):
        part = slice(start, start := start + len(found))
        contrasts = np.eye(len(found)) - share
        errors = np.sqrt(noise * np.diag(contrasts @ covariance[part, part] @ contrasts.T))
        rows = zip(found.items(), contrasts @ weights[part], quantile * errors, strict=True)
        factors.append(
            Factor(
                name,
                min(1.0, float(np.sum((block @ weights[part]) ** 2) / (values @ values))),
                [Level(label, int(hits.sum()), *numbers) for (label, hits), *numbers in rows],
            )
        )
    return sorted(factors, key=lambda factor: -factor.importance)


def _levels(node: Dimension, trials: list[Trial]) -> dict[str, NDArray[np.bool_]]:
    """Which trials have each level. A range is cut into up to three equally full parts."""
    chosen = [trial.choices.get(node.name, ...) for trial in trials]
    if isinstance(node, Choice):
        members = {brief(label): np.array([c == label for c in chosen]) for label in node.options}
        return {label: hits for label, hits in members.items() if hits.any()}
    numbers = np.array([np.nan if value is ... else value for value in chosen], float)
    distinct = np.unique(numbers[~np.isnan(numbers)])
    parts = np.array_split(distinct, min(len(distinct), 2 if 3 < len(distinct) < 9 else 3) or 1)
    return {
        " to ".join(dict.fromkeys(brief(float(end)) for end in (part[0], part[-1]))): np.isin(
            numbers, part
        )
        for part in parts
        if len(part)
    }
