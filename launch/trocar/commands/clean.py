"""`trocar clean`: removing the checkpoints that a sweep can spare."""

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from trocar.analysis.ranking import winner
from trocar.analysis.retention import checkpoints_to_keep
from trocar.errors import RunError
from trocar.execution.pruning import to_give_up
from trocar.search.halving import Halving
from trocar.search.scores import Scores
from trocar.storage.disk import freed_by, stored_size
from trocar.storage.home import Home, HomePath
from trocar.storage.sweep import SweepStore
from trocar.store.record import Record
from trocar.store.trial import Trial
from trocar.tracking.housekeeping import mirrored_checkpoints
from trocar.tracking.mirror.thread import catch_up, goes_to
from trocar_trainables.storage.client import in_parallel
from trocar_trainables.storage.objects import Objects
from trocar_trainables.wording import counted


def clean(
    name: str,
    *,
    home: HomePath = None,
    approve: Callable[[dict[Path | str, int]], bool] = lambda sizes: True,
) -> dict[Path | str, int]:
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
        spare = _spare(record, store, {trial.number for trial in ended})
        places = [store.trial(t.number).below(each) for t in spare for each in sorted(spare[t])]
        if not approve(sizes := _freed_by(places)):
            return {}
        for trial, names in spare.items():
            record.checkpoints(store, trial).remove(names)
        # Last, since a full disk has room only now. The next run would find out what is gone, too.
        with suppress(OSError):
            for trial in (t for t in spare if not spare[t].isdisjoint(t.checkpoints.values())):
                kept = {
                    e: each for e, each in trial.checkpoints.items() if each not in spare[trial]
                }
                record.name_checkpoints(trial, kept)
            record.give_up(low)
        if places or low:
            _mirror(record, store)
        if left := [place.address() for place in places if place.files()]:
            raise RunError(
                f"{counted(len(left), 'checkpoint')} could not be removed, such as {left[0]}. "
                "Another program may have a file open. Run `trocar clean` again once it has ended."
            )
    return sizes


def _freed_by(places: list[Objects]) -> dict[Path | str, int]:
    on_disk = freed_by(place.local() for place in places if not place.is_remote)
    return {
        place.address(): stored_size(place) if place.is_remote else on_disk[place.local()]
        for place in places
    }


def _mirror(record: Record, store: SweepStore) -> None:
    if goes_to(store) and not store.home.disks.are_full():
        catch_up(record, store)


def _ranked_too_low(record: Record) -> list[Trial]:
    """The paused trials that rank too low to be promoted among the trials that there are now."""
    scores = Scores(record, record.space.rungs)
    wanted = record.space.confirm.finalists if record.space.confirm else 1
    queue = Halving(record.space, scores).queue(~scores.failed, len(scores.trials), wanted)
    return to_give_up(record, queue)


def _spare(record: Record, store: SweepStore, ended: set[int]) -> dict[Trial, set[str]]:
    """By trial: what need not be kept, and what MLflow has a separate copy of, bar the winner's."""
    best, mirrored = winner(record), mirrored_checkpoints(store.home, record)
    kept, spare = checkpoints_to_keep(record, ended), {}
    listed = in_parallel(lambda trial: record.checkpoints(store, trial).stored(), record.trials)
    for trial, stored in zip(record.trials, listed, strict=True):
        checkpoints = record.checkpoints(store, trial)
        copied = None if trial is best else mirrored.get(trial.number)
        named = checkpoints.salvage(stored, trial.history, trial.number not in kept)[0]
        if trial.number in kept:
            needed = {
                name
                for epoch, name in named.items()
                if epoch in kept[trial.number]
                and (epoch != copied or _is_linked(checkpoints.objects.below(name)))
            }
        else:
            needed = {*trial.checkpoints.values(), *named.values()}
        spare[trial] = set(stored) - needed
    return spare


def _is_linked(checkpoint: Objects) -> bool:
    """Whether its files are hard-linked elsewhere, as they are in the home's own MLflow.

    Removing such a checkpoint would free nothing, and would leave it to be lost with its run.
    """
    return sum(_freed_by([checkpoint]).values()) < stored_size(checkpoint)
