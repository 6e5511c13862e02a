"""`trocar clean`: removing the checkpoints that a sweep can spare."""

import shutil
from collections.abc import Callable
from pathlib import Path

from trocar.analysis.ranking import winner
from trocar.analysis.retention import worth_keeping
from trocar.errors import full_folder
from trocar.execution.pruning import dispensable, read_pruned, write_pruned
from trocar.search.halving import Halving, rungs
from trocar.search.scores import Scores
from trocar.store.home import Home, HomePath, SweepFolder
from trocar.store.record import Record
from trocar.store.removal_lock import removal_lock
from trocar.store.sizes import freed_by, size_of
from trocar.store.trial import Trial
from trocar.tracking.housekeeping import mirrored_checkpoints
from trocar.tracking.mirror.thread import catch_up, goes_to
from trocar.tracking.server import Server
from trocar_trainables.runtime.checkpoints import remove


def clean(
    name: str,
    *,
    home: HomePath = None,
    approve: Callable[[dict[Path, int]], bool] = lambda sizes: True,
) -> dict[Path, int]:
    """Remove the checkpoints that a sweep can spare.

    The winner's best checkpoint stays. So does that of every other trial worth keeping, unless
    MLflow holds a separate copy. An unfinished sweep also keeps those that it may train on from.

    Args:
        name: The sweep's name.
        home: The home. Left out, it is `TROCAR_HOME` or else `./trocar-home`.
        approve: Called with the folders that would go, and the bytes that each would free.
            Nothing is removed unless it returns True.

    Returns:
        The bytes that were freed, by folder.

    Raises:
        InputError: There is no such sweep, or it is running.
    """
    place = Home.at(home)
    folder = place.existing_sweep(name)
    with removal_lock(folder):
        record, server = Record.read(folder), Server(place)
        record.running = False
        if goes_to(server, folder) and not full_folder(place.root):
            catch_up(server, record, folder)
        given_up = set() if record.header.finished else _ranked_too_low(record, folder)
        kept = _checkpoints_to_keep(place, folder, record)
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


def _ranked_too_low(record: Record, folder: SweepFolder) -> set[int]:
    """The paused trials that rank too low to be promoted among the trials that there are now."""
    scores, pruned = Scores(record, rungs(record.space)), read_pruned(record, folder)
    halving = Halving(record.space, scores, hints=lambda scores: None)
    wanted = record.space.confirm.finalists if record.space.confirm else 1
    queue = [
        place._replace(in_reach=place.in_reach and place.trial.number not in pruned)
        for place in halving.queue(~scores.failed, len(scores.trials), wanted)
    ]
    return pruned | {trial.number for trial in dispensable(record, queue)}


def _checkpoints_to_keep(home: Home, folder: SweepFolder, record: Record) -> set[Path]:
    """The winner's best checkpoint, and the others worth keeping that have no separate copy."""
    best, mirrored = winner(record), mirrored_checkpoints(home, record)
    # A format-1 sweep was promised that any of its trials can be promoted after `clean`.
    wanted = range(len(record.trials)) if record.header.began_as == 1 else worth_keeping(record)
    trials = (record.trials[number] for number in wanted)
    kept = set()
    for trial in (trial for trial in trials if trial.scored):
        epoch = trial.best_epoch(record.goal)
        path = record.checkpoints(folder, trial).path(epoch)
        if trial is best or mirrored.get(trial.number) != epoch or _is_linked(path):
            kept.add(path)
    return kept


def _is_linked(checkpoint: Path) -> bool:
    """Whether its files are hard-linked elsewhere, as they are in the home's own MLflow.

    Removing such a checkpoint would free nothing, and would leave it to be lost with its run.
    """
    return freed_by([checkpoint])[checkpoint] < size_of(checkpoint)
