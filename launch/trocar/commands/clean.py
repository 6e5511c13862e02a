"""`trocar clean`: removing the checkpoints that a sweep can spare."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path

from trocar.analysis.ranking import winner
from trocar.analysis.retention import checkpoints_to_keep
from trocar.errors import RunError
from trocar.execution.pruning import to_give_up
from trocar.search.halving import Halving, rungs
from trocar.search.scores import Scores
from trocar.storage.disk import freed_by, size_of
from trocar.storage.home import Home, HomePath
from trocar.storage.sweep import SweepStore
from trocar.store.record import Record
from trocar.store.trial import Trial
from trocar.tracking.housekeeping import mirrored_checkpoints
from trocar.tracking.mirror.thread import catch_up, goes_to
from trocar_trainables.runtime.checkpoints import Checkpoints
from trocar_trainables.wording import counted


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
        RunError: A checkpoint could not be removed. The others are gone.
    """
    store = Home.at(home).existing_sweep(name)
    with store.driving():
        record = Record.read(store)
        record.running = False
        _mirror(record, store)
        low = [] if record.header.finished else _ranked_too_low(record)
        ended = record.trials if record.header.finished else low
        spare = _spare_epochs(record, store, {trial.number for trial in ended})
        stored = {trial.number: record.checkpoints(store, trial) for trial in record.trials}
        paths = [stored[number].path(epoch) for number in spare for epoch in spare[number]]
        if not approve(sizes := freed_by([*_drafts(stored.values()), *paths])):
            return {}
        for number, checkpoints in stored.items():
            checkpoints.remove_drafts()
            checkpoints.remove(spare.get(number, ()))
        if low:
            # On a disk that is still full, a trial that is promoted is merely trained again.
            with suppress(OSError):
                store.repair_journal(keep_copy=False)
                record.give_up(low)
            _mirror(record, store)
        if left := [*_drafts(stored.values()), *filter(Path.exists, paths)]:
            raise RunError(
                f"{counted(len(left), 'checkpoint')} could not be removed, such as {left[0]}. "
                "Another program may have a file open. Run `trocar clean` again once it has ended."
            )
    return sizes


def _drafts(stored: Iterable[Checkpoints]) -> list[Path]:
    return [each.objects.local(key) for each in stored for key in each.drafts()]


def _mirror(record: Record, store: SweepStore) -> None:
    if goes_to(store) and not store.home.disks.are_full():
        catch_up(record, store)


def _ranked_too_low(record: Record) -> list[Trial]:
    """The paused trials that rank too low to be promoted among the trials that there are now."""
    scores = Scores(record, rungs(record.space))
    wanted = record.space.confirm.finalists if record.space.confirm else 1
    queue = Halving(record.space, scores).queue(~scores.failed, len(scores.trials), wanted)
    return to_give_up(record, queue)


def _spare_epochs(record: Record, store: SweepStore, ended: set[int]) -> dict[int, list[int]]:
    """By trial: what need not be kept, and what MLflow has a separate copy of, bar the winner's."""
    best, mirrored = winner(record), mirrored_checkpoints(store.home, record)
    spare = {}
    for number, kept in checkpoints_to_keep(record, ended).items():
        trial = record.trials[number]
        checkpoints = record.checkpoints(store, trial)
        copied = None if trial is best else mirrored.get(number)
        spare[number] = [
            epoch
            for epoch in checkpoints.epochs()
            if epoch not in kept or (epoch == copied and not _is_linked(checkpoints.path(epoch)))
        ]
    return spare


def _is_linked(checkpoint: Path) -> bool:
    """Whether its files are hard-linked elsewhere, as they are in the home's own MLflow.

    Removing such a checkpoint would free nothing, and would leave it to be lost with its run.
    """
    return freed_by([checkpoint])[checkpoint] < size_of(checkpoint)
