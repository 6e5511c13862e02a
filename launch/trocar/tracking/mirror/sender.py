"""Sending MLflow what it lacks of a record, so that one refused item holds up no other."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from multiprocessing.pool import ThreadPool

from trocar.analysis.retention import worth_keeping
from trocar.storage.sweep import SweepStore
from trocar.store.record import Record
from trocar.store.trial import Trial
from trocar.tracking.mirror.refusals import Refusals
from trocar.tracking.mirror.runs import Runs
from trocar.tracking.mirror.sync_state import SyncState
from trocar.tracking.mirror.uploads import Uploads
from trocar.tracking.server import Server, is_unavailable

_REQUESTS_AT_ONCE = 4
"""To a server, when catching up. During a sweep, trials are sent one at a time."""

ForEach = Callable[[Callable[[Trial], None], list[Trial]], object]
Throttle = Callable[[float], None]
"""Called after each step with the CPU seconds that it took, and may sleep."""


class RunsDeletedError(Exception):
    """Runs were deleted while they were being written to. A new connection rebuilds them."""


class Sender:
    """Sends over one connection.

    It notes an item that fails in `refusals`, and raises only if a new connection is needed.
    """

    def __init__(
        self,
        server: Server,
        record: Record,
        store: SweepStore,
        sync_state: SyncState,
        refusals: Refusals,
    ) -> None:
        self._record, self._sync_state, self._refusals = record, sync_state, refusals
        self._is_served = server.is_served
        self._runs = Runs(server, record, sync_state)
        self._uploads = Uploads(self._runs, record, store, sync_state)
        self.waiting = {trial.number for trial in record.trials}
        """The trials for which something may still have to be sent."""
        if record.running:
            self._try("run", None, self._runs.update_sweep)

    def send(self, is_last: bool, throttle: Throttle) -> None:
        """Send what is due. The last round also ends the sweep's own run."""
        if is_last:
            self._refusals.reset()
        for _ in range(2):
            if is_last and self._is_served:
                # Its threads are daemons, so a request that hangs does not delay Ctrl-C.
                with ThreadPool(_REQUESTS_AT_ONCE) as pool:
                    self._send_trials(2 * _REQUESTS_AT_ONCE, pool.map, throttle)
            else:
                self._send_trials(1, _in_turn, throttle)
            if is_last:
                self._try("run", None, self._runs.update_sweep)
            if not (is_last and self._refusals.has_retries):
                return

    def _send_trials(self, at_once: int, for_each: ForEach, throttle: Throttle) -> None:
        """Send all trials' results first, and then their checkpoints, which may take long."""
        with _throttled(throttle):
            kept = worth_keeping(self._record)
            due = [trial for trial in list(self._record.trials) if self._is_due(trial, kept)]
            self.waiting = {trial.number for trial in due}
        for start in range(0, len(due), at_once):
            trials = due[start : start + at_once]
            with _throttled(throttle):
                if behind := [trial for trial in trials if not self._runs.is_current(trial)]:
                    self._sync_state.journal_size = 0
                    for_each(self._send_results, behind)
                for_each(lambda trial: self._send_small_files(trial, kept), trials)
        for trial in (trial for trial in due if trial.number in kept):
            with _throttled(throttle):
                self._send_checkpoint(trial, True)

    def _send_results(self, trial: Trial) -> None:
        self._try("results", trial, partial(self._runs.update_trial, trial))

    def _send_small_files(self, trial: Trial, kept: set[int]) -> None:
        if not self._uploads.has_texts(trial):
            self._try("configuration", trial, partial(self._uploads.send_texts, trial))
        if trial.number not in kept:
            self._send_checkpoint(trial, False)

    def _is_due(self, trial: Trial, kept: set[int]) -> bool:
        return not (
            self._runs.is_current(trial)
            and self._uploads.has_texts(trial)
            and self._uploads.has_checkpoint(trial, trial.number in kept)
        )

    def _send_checkpoint(self, trial: Trial, is_kept: bool) -> None:
        if not self._uploads.has_checkpoint(trial, is_kept):
            self._try("checkpoint", trial, partial(self._uploads.send_checkpoint, trial, is_kept))
        self.waiting.discard(trial.number)

    def _try(self, kind: str, trial: Trial | None, step: Callable[[], None]) -> None:
        item = f"the {kind} of trial {trial.number}" if trial else f"the {kind} of the sweep"
        if self._refusals.is_refused(item):
            return
        try:
            step()
        except Exception as error:
            if is_unavailable(error):
                raise
            if not self._runs.still_has(trial):
                raise RunsDeletedError from error
            self._refusals.add(item, kind, error)
        else:
            self._refusals.clear(item)


@contextmanager
def _throttled(throttle: Throttle) -> Iterator[None]:
    started = time.thread_time()
    yield
    throttle(time.thread_time() - started)


def _in_turn(step: Callable[[Trial], None], trials: list[Trial]) -> None:
    for trial in trials:
        step(trial)
