"""Sending MLflow whatever it lacks of a record, item by item, so that none holds up another."""

import sqlite3
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

from trocar.home import SweepFolder
from trocar.record.record import Record
from trocar.record.retention import worth_keeping
from trocar.record.trial import Trial
from trocar.tracking.ledger import Ledger
from trocar.tracking.refusals import Refusals
from trocar.tracking.runs import Runs
from trocar.tracking.server import Server
from trocar.tracking.uploads import Uploads

_TRIALS_PER_COMMIT = 50
"""When catching up. During a sweep, a transaction is kept as short as it can be."""

Rest = Callable[[float], None]
"""Called after each step, with the seconds of CPU time that it took."""


class RunsDeletedError(Exception):
    """Runs were deleted while they were being written to. A new connection rebuilds them."""


class Sender:
    """One connection. An error that it raises is the connection's, and not one item's."""

    def __init__(
        self,
        server: Server,
        record: Record,
        folder: SweepFolder,
        ledger: Ledger,
        refusals: Refusals,
    ) -> None:
        self._record, self._ledger, self._refusals = record, ledger, refusals
        self._runs = Runs(server, record, ledger)
        self._uploads = Uploads(self._runs, record, folder, ledger)
        self.waiting = {trial.number for trial in record.trials}
        """The trials for which something may still have to be sent."""
        if record.running:
            self._try("run", None, self._runs.update_sweep)

    def send(self, is_last: bool, rest: Rest) -> None:
        """Send what is due. The last round also ends the sweep's own run."""
        if is_last:
            self._refusals.reconsider()
        for _ in range(2):
            self._send_trials(_TRIALS_PER_COMMIT if is_last else 1, rest)
            if is_last:
                self._try("run", None, self._runs.update_sweep)
            if not (is_last and self._refusals.undecided):
                return

    def _send_trials(self, at_once: int, rest: Rest) -> None:
        """All results go before any checkpoint, which may take long."""
        runs, uploads = self._runs, self._uploads
        with _resting(rest):
            kept = worth_keeping(self._record)
            due = [trial for trial in list(self._record.trials) if self._is_due(trial, kept)]
            self.waiting = {trial.number for trial in due}
        for start in range(0, len(due), at_once):
            trials = due[start : start + at_once]
            if behind := [trial for trial in trials if not runs.is_current(trial)]:
                self._ledger.journal_size = 0
                with _resting(rest), runs.together():
                    for trial in behind:
                        self._try("results", trial, partial(runs.update_trial, trial))
            for trial in trials:
                with _resting(rest):
                    if not uploads.has_texts(trial):
                        self._try("configuration", trial, partial(uploads.send_texts, trial))
                    if trial.number not in kept:
                        self._send_checkpoint(trial, False)
        for trial in (trial for trial in due if trial.number in kept):
            with _resting(rest):
                self._send_checkpoint(trial, True)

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
        except sqlite3.OperationalError:
            # The database is full or locked, and a commit that the ledger counts may have failed.
            raise
        except Exception as error:
            if not self._runs.still_has(trial):
                raise RunsDeletedError from error
            self._refusals.add(item, kind, error)
        else:
            self._refusals.clear(item)


@contextmanager
def _resting(rest: Rest) -> Iterator[None]:
    started = time.thread_time()
    yield
    rest(time.thread_time() - started)
