"""Finding ranges whose best values lie at an edge, so that better ones may lie beyond it."""

import math
import shlex
from dataclasses import dataclass
from typing import Literal, cast

from trocar.analysis.ranking import ranked, winner
from trocar.store.record import Record
from trocar.store.trial import Trial
from trocar.text import brief
from trocar_spaces.tree import Range, dimensions
from trocar_spaces.validation import range_override

Side = Literal["low", "high"]

_EDGE = 0.1
"""The part of a range, on its own scale, that counts as its edge at either end."""
_BEST = 3
"""How many of the best trials must lie in that half of the range, to rule out a lucky one."""


@dataclass(frozen=True)
class Edge:
    """An end of a range at which the best trial lies, and beyond which the pipeline can go."""

    name: str
    """The range's dotted name, as in a trial's `choices`."""
    side: Side
    bound: float
    value: float
    """The best trial's value of this parameter."""
    override: str
    """The `KEY=VALUE` that widens the range at this end."""


def edges(record: Record) -> list[Edge]:
    """The edges of a sweep's ranges that are worth widening. A grid has none."""
    space, best = record.space, winner(record)
    if best is None or space.is_grid:
        return []
    if best.confirms is not None:
        best = record.trials[best.confirms]
    order = [best, *(trial for trial in ranked(record.searched, record.goal) if trial is not best)]
    if space.early_stopping:
        # These rank high for having trained longer, whatever their values.
        order.sort(key=lambda trial: trial is not best and trial.number in record.header.pinned)
    sides = [
        (node, side)
        for node, _ in dimensions(space.tree)
        if isinstance(node, Range) and node.name in best.choices
        if (side := _side(record, node, [t for t in order if node.name in t.choices]))
    ]
    wider = record.wider_bounds() if sides else {}
    found = []
    for node, side in sides:
        low, high = wider[node.name]
        bounds = (low, node.high) if side == "low" else (node.low, high)
        if bounds != (node.low, node.high):
            bound, value = getattr(node, side), cast(float, best.choices[node.name])
            found.append(Edge(node.name, side, bound, value, range_override(space, node, *bounds)))
    return found


def edge_lines(record: Record) -> list[str]:
    """A sentence for each edge, and one on how to carry on. Empty if there is no edge."""
    found = edges(record)
    if not found:
        return []
    lines = [
        f"The best {edge.name}, {brief(edge.value)}, is at the {edge.side} edge of its range "
        f"({edge.bound:g}). To widen it: {shlex.quote(edge.override)}"
        for edge in found
    ]
    advice = "Add that to the sweep's command"
    if record.header.finished:
        advice += f", with a larger budget such as {_larger_budget(record)}"
    return [*lines, f"{advice}. All trials are kept."]


def _side(record: Record, node: Range, order: list[Trial]) -> Side | None:
    """The end of the range at which the best trials lie, if any. `order` is best first."""
    if len(order) < _BEST:
        return None
    positions = [node.position(cast(float, trial.choices[node.name])) for trial in order]
    side: Side = "low" if positions[0] < 0.5 else "high"
    distances = [position if side == "low" else 1 - position for position in positions]
    leaders = distances[: min(_BEST, math.ceil(len(order) / 2))]
    if distances[0] > _EDGE or max(leaders) > 0.5:
        return None
    # The edge says nothing unless it has beaten a value further in.
    merits = [record.goal.merit(trial.best_metrics(record.goal)) for trial in order]
    pairs = zip(merits, distances, strict=True)
    return side if any(merit < merits[0] and away > distances[0] for merit, away in pairs) else None


def _larger_budget(record: Record) -> str:
    budget, words = record.space.budget, []
    if budget.trials or not budget.hours:
        words.append(f"budget.trials={math.ceil(1.5 * len(record.searched))}")
    if budget.hours:
        words.append(f"budget.hours={1.5 * max(budget.hours, record.seconds / 3600):.3g}")
    return " ".join(words)
