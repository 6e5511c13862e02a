"""What `trocar status` prints. It reads the record only, and so never waits for MLflow."""

from trocar.analysis.edges import edge_lines
from trocar.analysis.verdict import space_change_lines, tally, verdict
from trocar.console.leaderboard import leaderboard
from trocar.console.terminal import command, say, show
from trocar.storage.home import Home, HomePath
from trocar.store.record import Record
from trocar.tracking.mirror.sync_state import SyncState


def print_status(name: str, home: HomePath) -> None:
    place = Home.at(home)
    store = place.existing_sweep(name)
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
