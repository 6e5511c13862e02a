"""Removing the checkpoints that a sweep can spare, when the user asks."""

import shutil
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from filelock import FileLock

from trocar.console.terminal import warn
from trocar.errors import full_folder
from trocar.execution.pruning import dispensable, read_pruned, write_pruned
from trocar.search.halving import Halving, marks
from trocar.search.scores import Scores
from trocar.store.home import Home, HomePath, SweepFolder
from trocar.store.journal import sole_driver
from trocar.store.ranking import winner
from trocar.store.record import Record
from trocar.store.retention import worth_keeping
from trocar.store.sizes import freed_by
from trocar.store.trial import Trial
from trocar.tracking.housekeeping import mirrored_checkpoints
from trocar.tracking.mirror.sync_state import SyncState
from trocar.tracking.mirror.thread import catch_up
from trocar.tracking.server import Server
from trocar_trainables.runtime.checkpoints import remove
from trocar_trainables.runtime.failures import says_disk_full


def clean(
    name: str,
    *,
    home: HomePath = None,
    approve: Callable[[dict[Path, int]], bool] = lambda sizes: True,
) -> dict[Path, int]:
    """Remove the checkpoints that a sweep can spare, and return the bytes freed by folder.

    The winner's best checkpoint stays, and so does any other worth keeping that MLflow has no copy
    of. An unfinished sweep also keeps those that it may train on from. `approve` is shown what
    would go, and nothing goes unless it returns True.
    """
    place = Home.at(home)
    folder = place.existing_sweep(name)
    with held(folder):
        record, server = Record.read(folder), Server(place)
        record.running = False
        # Results go only where the sweep was sending them.
        if SyncState.read(folder).server in ("", server.name) and not full_folder(place.root):
            catch_up(server, record, folder, warn)
        given_up = set() if record.header.finished else _out_of_the_race(record, folder)
        kept = _only_copies(place, record)
        paths, drafts = [], []
        for trial in record.trials:
            checkpoints = record.checkpoints(folder, trial)
            drafts += checkpoints.drafts()
            if trial.number in given_up or _has_ended(record, trial):
                paths += [path for path in checkpoints.folders() if path not in kept]
        sizes = freed_by([*drafts, *paths])
        if not approve(sizes):
            return {}
        for draft in drafts:
            shutil.rmtree(draft)
        remove(paths)
        if given_up:
            write_pruned(record, folder, given_up)
    return sizes


def _has_ended(record: Record, trial: Trial) -> bool:
    return record.header.finished or record.state(trial) in ("completed", "diverged")


def _out_of_the_race(record: Record, folder: SweepFolder) -> set[int]:
    """The paused trials that rank too low to be promoted among the trials that there are now."""
    scores, pruned = Scores(record, marks(record.space)), read_pruned(record, folder)
    halving = Halving(record.space, scores, hints=lambda scores: None)
    wanted = record.space.confirm.finalists if record.space.confirm else 1
    queue = [
        place._replace(in_reach=place.in_reach and place.trial.number not in pruned)
        for place in halving.queue(~scores.failed, len(scores.trials), wanted)
    ]
    return pruned | {trial.number for trial in dispensable(record, queue)}


def _only_copies(home: Home, record: Record) -> set[Path]:
    """The winner's best checkpoint, and the others worth keeping that MLflow does not hold."""
    folder, best = home.sweep(record.space.name), winner(record)
    mirrored = mirrored_checkpoints(home, record)
    # When such a sweep was run, any of its trials could be promoted after `clean`.
    wanted = range(len(record.trials)) if record.header.began_as == 1 else worth_keeping(record)
    trials = (record.trials[number] for number in wanted)
    epochs = {trial: trial.best_epoch(record.goal) for trial in trials if trial.scored}
    return {
        record.checkpoints(folder, trial).path(epoch)
        for trial, epoch in epochs.items()
        if trial is best or mirrored.get(trial.number) != epoch
    }


@contextmanager
def held(folder: SweepFolder) -> Iterator[None]:
    """Keep drivers out, even if the disk has no room to note who holds the lock."""
    with ExitStack() as stack:
        try:
            stack.enter_context(sole_driver(folder))
        except OSError as error:
            if not says_disk_full(error):
                raise
            stack.enter_context(FileLock(folder.lock, timeout=2))
        yield
