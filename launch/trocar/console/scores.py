"""Printing what `trocar evaluate` found."""

from trocar.console.terminal import Cell, say, show, table
from trocar.promotion.evaluation import SplitScores
from trocar.promotion.gate import FEWEST_VIDEOS, interval
from trocar.text import number
from trocar.tracking.models.videos import describe
from trocar_trainables.wording import counted


def print_scores(split: str, scores: SplitScores, metrics: list[str]) -> None:
    """The frames and videos scored, `metrics` with their intervals, and the pipeline's tables."""
    ours, differences = scores.evaluation, scores.differences()
    counts = ((len(ours.by_frame), "frame"), (len(scores.videos), "video"))
    say(f"{split}: {' of '.join(counted(*each) for each in counts if each[0]) or 'scored'}.")
    if scores.left_out:
        say(f"Left out, since a model trained on them: videos {describe(scores.left_out)}.")
    columns = ["metric", "value", "95% interval over videos"]
    rows: list[list[Cell]] = [
        [name, ours.metrics[name], _span(interval(ours, name))] for name in metrics
    ]
    if any(floors := [ours.metrics.get(f"{name}/floor") for name in metrics]):
        columns.append("a constant answer")
        for row, floor in zip(rows, floors, strict=True):
            row.append(floor)
    if scores.other:
        columns += ["the other model", "difference", "its 95% interval"]
        for row, name in zip(rows, metrics, strict=True):
            gap, bounds = differences.get(name, (None, None))
            row += [scores.other.metrics.get(name), gap, _span(bounds)]
    show(table(columns, rows))
    if len(scores.videos) < FEWEST_VIDEOS:
        say(f"An interval takes at least {FEWEST_VIDEOS} videos.")
    for each in ours.tables:
        say("")
        show(table(each.columns, each.rows, each.title))
    for note in ours.notes:
        say(f"Note: {note}")
    say("")


def _span(bounds: tuple[float, float] | None) -> str:
    return f"{number(bounds[0])} to {number(bounds[1])}" if bounds else ""
