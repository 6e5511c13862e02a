"""The driver's care of checkpoints: naming them in the record, and removing all others."""

import queue
import threading
from collections import defaultdict
from collections.abc import Collection, Iterable
from contextlib import suppress

from trocar.storage.sweep import SweepStore
from trocar.store.record import Record
from trocar.store.trial import Trial
from trocar_trainables.adapters.script import LOGGED, OUTPUT
from trocar_trainables.storage.client import in_parallel
from trocar_trainables.storage.objects import Objects


class Keeper:
    """A checkpoint goes only once the stored record has dropped it.

    So a driver that has been taken over removes nothing that its successor needs.
    """

    def __init__(self, record: Record, store: SweepStore) -> None:
        self._record, self._store = record, store
        self._dropped: queue.SimpleQueue[tuple[Objects, list[str]] | None] = queue.SimpleQueue()
        self._doomed: defaultdict[int, set[str]] = defaultdict(set)
        """By trial, all that has been dropped. Some may be there still, and must not be named."""
        self._remover = threading.Thread(target=self._remove, name="keeper", daemon=True)
        self._remover.start()

    def name(self, trial: Trial, named: dict[int, str], others: Collection[str] = ()) -> None:
        """Name these checkpoints, and remove the former ones and any `others`."""
        dropped = {*trial.checkpoints.values(), *others} - {*named.values()}
        if dropped or named != trial.checkpoints:
            self._record.name_checkpoints(trial, named)
            self._doomed[trial.number] |= dropped
            self._dropped.put((self._store.trial(trial.number), [f"{name}/" for name in dropped]))

    def settle(self, trials: Iterable[Trial], clock: float) -> None:
        """Record the epochs that lost legs have saved unheard, and remove the rest that they left.

        None of these trials may be in training.
        """
        record = self._record
        each = {trial: record.checkpoints(self._store, trial) for trial in trials}
        listed = in_parallel(lambda trial: each[trial].stored(), list(each))
        for (trial, checkpoints), stored in zip(each.items(), listed, strict=True):
            can_grow = record.state(trial) not in ("completed", "diverged")
            left = set(stored) - self._doomed[trial.number]
            named, added = checkpoints.salvage(left, trial.history, can_grow)
            with record.together():
                for epoch in added:
                    record.add_epoch(trial, trial.epochs + 1, epoch, clock)
                self.name(trial, named, stored)

    def drop_former_workplaces(self, trial: Trial) -> None:
        """Call this once a script has ended in a later one."""
        stored = self._store.trial(trial.number)
        attempts = (name for name in stored.list() if name.startswith("attempt-"))
        former = {f"{OUTPUT}/", f"{LOGGED}/", "checkpoint/", *attempts} - {f"{trial.workplace}/"}
        self._dropped.put((stored, list(former)))

    def close(self, seconds: float | None = None) -> None:
        """Wait for the removals. What is left goes at the start of the next run."""
        self._dropped.put(None)
        self._remover.join(seconds)

    def _remove(self) -> None:
        # The driver meets the same error.
        with suppress(Exception):
            while (first := self._dropped.get()) is not None:
                due = [first, *(self._dropped.get() for _ in range(self._dropped.qsize()))]
                self._record.flush()
                in_parallel(_delete, list(filter(None, due)))
                if None in due:
                    return


def _delete(dropped: tuple[Objects, list[str]]) -> None:
    """What cannot be removed, such as a file that is open elsewhere on NFS, stops no training."""
    for key in dropped[1]:
        with suppress(OSError):
            dropped[0].delete(key)
