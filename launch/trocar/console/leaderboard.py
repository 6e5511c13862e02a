"""A sweep's trials as a table for the terminal."""

from rich.table import Table

from trocar.analysis.ranking import ranked
from trocar.analysis.verdict import choices_line, repeat_text
from trocar.console.terminal import table
from trocar.store.record import Record
from trocar.text.values import breach_text


def leaderboard(record: Record, most: int | None = None) -> Table:
    """The best trials, then those in training; with `most` left out, all of them."""
    goal = record.goal
    shown = ranked(record.searched, goal)[:most]
    listed = set(shown)
    rest = [t for t in record.trials if t not in listed]
    shown += [t for t in rest if most is None or record.state(t) == "running"][:most]
    rows = (
        (
            trial.number,
            record.state(trial) + breach_text(trial.broken(goal)),
            trial.epochs,
            *(trial.best_metrics(goal)[name] if trial.scored else None for name in goal.metrics),
            choices_line(record, trial) if trial.confirms is None else repeat_text(record, trial),
        )
        for trial in shown
    )
    return table(["trial", "state", "epochs", *goal.metrics, "configuration"], rows)
