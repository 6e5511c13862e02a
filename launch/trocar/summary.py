"""A sweep's standing in words and tables, for the terminal."""

import shlex
from collections import Counter

from rich.table import Table

from trocar.home import Home, HomePath
from trocar.record.record import Record
from trocar.record.standings import finalists, pareto_front, ranked, too_close, winner
from trocar.record.trial import Trial
from trocar.terminal import say, show, table
from trocar.values import brief, duration, number
from trocar_trainables.wording import counted


def choices_line(trial: Trial) -> str:
    return " ".join(f"{name}={brief(value)}" for name, value in trial.choices.items())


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
            record.state(trial),
            trial.epochs,
            *(trial.best_metrics(goal)[name] if trial.scored else None for name in goal.metrics),
            choices_line(trial) if trial.confirms is None else f"repeats trial {trial.confirms}",
        )
        for trial in shown
    )
    return table(["trial", "state", "epochs", *goal.metrics, "configuration"], rows)


def tally(record: Record) -> str:
    states = Counter(record.state(trial) for trial in record.trials)
    counts = ", ".join(f"{count} {state}" for state, count in states.most_common()) or "no trials"
    epochs = counted(sum(trial.epochs for trial in record.trials), "epoch")
    return f"{record.space.name}: {counts}; {epochs} in {duration(record.seconds)}."


def verdict(record: Record) -> list[str]:
    """What won and how sure that is, a sentence to a line."""
    goal, best = record.goal, winner(record)
    if best is None:
        scored = any(trial.scored for trial in record.trials)
        return ["No trial meets the constraints." if scored else "No trial has a score."]
    score = f"{goal.objective} {number(best.value(goal))} at epoch {best.best_epoch(goal)}"
    if (floor := best.best_metrics(goal).get(f"{goal.objective}/floor")) is not None:
        score += f", against {number(floor)} for a constant answer"
    so_far = "" if record.header.finished else " so far"
    if confirmed := finalists(record):
        first = confirmed[0]
        lines = [
            f"Winner{so_far}: trial {first.trial.number}, with {goal.objective} "
            f"{number(first.mean)} ± {number(first.spread)} over {len(first.values)} fresh seeds.",
            f"Its median seed ships: trial {best.number}, {score}.",
        ]
        lines += [
            f"Trial {other.trial.number} ({number(other.mean)} ± {number(other.spread)}) cannot "
            "be told apart from it."
            for other in too_close(confirmed)
        ]
        lines += [
            f"Trial {other.trial.number} is ranked down: {other.lost} of its seeds diverged or "
            "broke a constraint."
            for other in confirmed
            if other.lost
        ]
    else:
        lines = [f"Best{so_far}: trial {best.number}, {score} (one seed)."]
    if len(goal.directions) > 1:
        front = ", ".join(str(trial.number) for trial in pareto_front(record))
        lines.append(f"Pareto front: trials {front}.")
    if failed := record.failed:
        lines.append(f"Running the sweep again retries what failed ({len(failed)} of its trials).")
    return lines


def command(home: Home, *words: str) -> str:
    """A command that can be pasted, with `--home` unless that is the default."""
    elsewhere = () if home == Home.at(None) else ("--home", str(home.root))
    return shlex.join(["trocar", *words, *elsewhere])


def print_status(name: str, home: HomePath) -> None:
    record = Record.read(Home.at(home).existing_sweep(name))
    show(leaderboard(record))
    failures = (f"Trial {t.number}: {t.failure.cause}" for t in record.trials if t.failure)
    for line in ("", *failures, tally(record), *verdict(record)):
        say(line)
    if record.phase == "paused":
        say("The sweep is not running. The command that started it carries on.")
