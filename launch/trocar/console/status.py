"""What `trocar status` and `trocar list` print."""

from typing import Any

from rich.table import Table
from rich.text import Text

from trocar.analysis.edges import edge_lines
from trocar.analysis.ranking import ranked
from trocar.analysis.verdict import choices_line, repeat_text, space_change_lines, tally, verdict
from trocar.console.terminal import command, say, show, table
from trocar.storage.disk import size_text
from trocar.storage.home import Home, HomePath
from trocar.store.record import Record
from trocar.text import breach_text, number
from trocar.tracking.elsewhere import find_sweep
from trocar.tracking.mirror.sync_state import SyncState


def print_status(name: str, home: HomePath) -> None:
    place = Home.at(home)
    store = find_sweep(place, name)
    record = Record.read(store)
    show(leaderboard(record))
    say("")
    for trial in record.trials:
        if trial.failure:
            say(f"Trial {trial.number} {record.state(trial)}: {trial.failure.cause}")
            if record.state(trial) == "failed":
                say(f"  Traceback: {store.traceback_file(trial.number)}")
    for line in (tally(record), *space_change_lines(record), *verdict(record), *edge_lines(record)):
        say(line)
    if record.phase == "paused":
        say("The sweep is not running. The command that started it carries on.")
        if log := store.log_file():
            say(f"Its log is {log}")
    if not record.running and SyncState.read(store).is_behind(store):
        say(f"MLflow is behind. To bring it up to date: {command(place, 'sync', name)}")


def leaderboard(record: Record, most: int | None = None) -> Table | Text:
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


def print_inventory(found: dict[str, Any]) -> None:
    """Print the result of `trocar.list`."""
    sweeps = [
        (
            *(sweep[key] for key in ("name", "state", "trials", "objective")),
            sweep["best"] and sweep["best"]["value"],
            None if sweep["size"] is None else size_text(sweep["size"]),
        )
        for sweep in found["sweeps"]
    ]
    models = [
        (
            *(model[key] for key in ("name", "champion", "sweep")),
            ", ".join(f"{name} {number(value)}" for name, value in model["scores"].items()),
            size_text(model["size"]),
        )
        for model in found["models"] or ()
    ]
    for columns, rows in (
        (["sweep", "state", "trials", "objective", "best", "size"], sweeps),
        (["model", "champion", "from sweep", "scores", "size"], models),
    ):
        if rows:
            show(table(columns, rows))
            say("")
    for sweep in found["sweeps"]:
        if sweep["error"]:
            say(f"{sweep['name']}: {sweep['error']}")
    if found["server"]:
        say(f"These are in MLflow at {found['server']}, as there is no sweep in {found['home']}.")
        return
    say(
        f"{found['home']} holds {'' if sweeps else 'no sweep, and '}{size_text(found['size'])}, "
        f"of which the cache takes {size_text(found['cache_size'])}."
    )
