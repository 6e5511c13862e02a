"""What `trocar status` and `trocar list` print."""

import time
from contextlib import nullcontext
from typing import Any

from rich.console import Group
from rich.live import Live
from rich.table import Table
from rich.text import Text

from trocar.analysis.edges import edge_lines
from trocar.analysis.progress import progress, progress_line, worker_lines
from trocar.analysis.ranking import ranked
from trocar.analysis.verdict import (
    act_line,
    choices_line,
    repeat_text,
    space_change_lines,
    state_text,
    tally,
    verdict,
)
from trocar.console.terminal import console, say, show, table
from trocar.storage.disk import size_text
from trocar.storage.home import Home, HomePath
from trocar.storage.sweep import SweepStore
from trocar.store.pulse import Pulse
from trocar.store.record import Record
from trocar.store.requests import waiting
from trocar.text import number, plain
from trocar.tracking.elsewhere import CopiedSweep, find_sweep
from trocar.tracking.mirror.sync_state import SyncState
from trocar_trainables import InputError
from trocar_trainables.wording import counted

_BEST, _LATEST = 10, 5


def print_status(name: str, is_all: bool, watch: bool, home: HomePath) -> None:
    store, terminal = find_sweep(Home.at(home), name), console()
    if watch and isinstance(store, CopiedSweep):
        raise InputError(f"--watch needs the home of {name}. MLflow's copy does not keep up.")
    record, version = Record.read(store), store.journal_version() if watch else 0
    with (
        Live(console=terminal, auto_refresh=False, transient=True)
        if watch
        else nullcontext() as live
    ):
        while live and record.running:
            if terminal.is_terminal:
                live.update(Group(*_status(record, store, is_all)), refresh=True)
            else:
                say(progress_line(record, progress(record, Pulse.read(record, store))))
            time.sleep(1 if terminal.is_terminal and not store.home.is_remote else 5)
            if version != (version := store.journal_version()) or not store.is_running():
                record = Record.read(store)
    for part in _status(record, store, is_all):
        show(part)


def _status(record: Record, store: SweepStore, is_all: bool) -> list[Table | Text]:
    def text(*lines: str) -> Text:
        return Text(plain("\n".join(lines)))

    found, name = progress(record, Pulse.read(record, store)), record.space.name
    latest = slice(None if is_all else -_LATEST, None)
    state = f"{name} is {record.phase}: {progress_line(record, found)}"
    top = text(*verdict(record), "", state, *worker_lines(record, found), "")
    lines, failed = [tally(record)], [trial for trial in record.trials if trial.failure]
    if not is_all and (len(record.trials) > _BEST or failed[_LATEST:]):
        lines.append("--all lists every trial and failure.")
    for trial in failed[latest]:
        lines.append(
            f"Trial {trial.number} {record.state(trial)}: {trial.failure and trial.failure.cause}"
        )
        if record.state(trial) == "failed":
            lines.append(f"  Traceback: {store.traceback_file(trial.number)}")
    lines += [
        *map(act_line, record.header.acts[latest]),
        *space_change_lines(record),
        *edge_lines(record),
    ]
    if requests := waiting(record, store):
        lines.append(f"Waiting for a driver: {counted(len(requests), 'request')}.")
    if record.phase == "paused" or (requests and not record.running):
        lines.append("The sweep is not running. The command that started it carries on.")
        if log := store.log_file():
            lines.append(f"Its log is {log}")
    if not record.running and SyncState.read(store).is_behind(store):
        lines.append(
            f"MLflow is behind. To bring it up to date: {store.home.command('sync', name)}"
        )
    return [top, leaderboard(record, None if is_all else _BEST), text("", *lines)]


def leaderboard(record: Record, most: int | None = None) -> Table | Text:
    """The best trials, and others only as far as there is room for them."""
    goal = record.goal
    shown = list(dict.fromkeys([*ranked(record.searched, goal), *record.trials]))[:most]
    rows = (
        (
            trial.number,
            state_text(record, trial),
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
            *(sweep[key] for key in ("name", "owner", "state", "trials", "objective")),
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
        (["sweep", "owner", "state", "trials", "objective", "best", "size"], sweeps),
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
