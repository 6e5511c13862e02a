"""Sending MLflow whatever it lacks of a record, item by item, so that none holds up another."""

import time
from collections.abc import Callable, Iterator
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
            self._send_trials(rest)
            if is_last:
                self._try("run", None, self._runs.update_sweep)
            if not (is_last and self._refusals.undecided):
                return

    def _send_trials(self, rest: Rest) -> None:
        """All results go before any checkpoint, which may take long."""
        started, trials = time.thread_time(), list(self._record.trials)
        kept = worth_keeping(self._record)
        self.waiting = {t.number for t in trials if any(self._steps(t, t.number in kept))}
        rest(time.thread_time() - started)
        due = [trial for trial in trials if trial.number in self.waiting]
        for trial in due:
            self._take(self._steps(trial, None if trial.number in kept else False), trial, rest)
            if trial.number not in kept:
                self.waiting.discard(trial.number)
        for trial in (trial for trial in due if trial.number in kept):
            self._take(self._checkpoint_steps(trial, True), trial, rest)
            self.waiting.discard(trial.number)

    def _steps(
        self, trial: Trial, is_kept: bool | None
    ) -> Iterator[tuple[str, Callable[[], None]]]:
        """What is due for a trial, by kind. With `is_kept` None, its checkpoint is left out."""
        if not self._runs.is_current(trial):
            self._ledger.journal_size = 0
            yield "results", partial(self._runs.update_trial, trial)
        if not self._uploads.has_texts(trial):
            yield "configuration", partial(self._uploads.send_texts, trial)
        if is_kept is not None:
            yield from self._checkpoint_steps(trial, is_kept)

    def _checkpoint_steps(
        self, trial: Trial, is_kept: bool
    ) -> Iterator[tuple[str, Callable[[], None]]]:
        if not self._uploads.has_checkpoint(trial, is_kept):
            yield "checkpoint", partial(self._uploads.send_checkpoint, trial, is_kept)

    def _take(
        self, steps: Iterator[tuple[str, Callable[[], None]]], trial: Trial, rest: Rest
    ) -> None:
        for kind, step in steps:
            started = time.thread_time()
            self._try(kind, trial, step)
            rest(time.thread_time() - started)

    def _try(self, kind: str, trial: Trial | None, step: Callable[[], None]) -> None:
        item = f"the {kind} of trial {trial.number}" if trial else f"the {kind} of the sweep"
        if self._refusals.is_refused(item):
            return
        try:
            step()
        except Exception as error:
            if not self._runs.still_has(trial):
                raise RunsDeletedError from error
            self._refusals.add(item, kind, error)
        else:
            self._refusals.clear(item)
