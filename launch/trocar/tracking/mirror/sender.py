"""Sending MLflow what it lacks of a record, so that one refused item holds up no other."""

import time
from collections import Counter
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from multiprocessing.pool import ThreadPool

from trocar.analysis.retention import worth_keeping
from trocar.storage.sweep import SweepStore
from trocar.store.record import Record
from trocar.store.trial import Trial
from trocar.tracking import entries, migrations
from trocar.tracking.logged import Logged
from trocar.tracking.mirror.checkpoint_copy import CheckpointCopy
from trocar.tracking.mirror.courier import AT_ONCE, Courier
from trocar.tracking.mirror.runs import Runs
from trocar.tracking.mirror.script_copy import CONFIG, TRACEBACK
from trocar.tracking.mirror.sync_state import MirroredRun, SyncState
from trocar.tracking.server import Server, explain, is_denied, is_unavailable
from trocar_spaces.syntax import dump_yaml
from trocar_trainables.hashing import digest

BACKLOG = 40
"""With more trials than this to send during a sweep, a second process is worth its memory."""
RECORD_SECONDS = 30.0
"""The time between two updates of a running sweep's own run, and copies of its record."""
_TRIES = 2
"""A first failure may be temporary, as when a checkpoint is replaced during its upload."""

Throttle = Callable[[], AbstractContextManager[None]]
"""Wraps each step, and may sleep after it."""


class RunsDeletedError(Exception):
    """Runs were deleted while they were being written to. A new connection rebuilds them."""


class Refusals:
    """What MLflow has refused during one command, although it could be reached."""

    def __init__(self, warn: Callable[[str], object]) -> None:
        self._warn = warn
        self.failures: Counter[str] = Counter()
        """By item, named as in a message, such as `the checkpoint of trial 3`."""
        self._kinds_reported: set[str] = set()

    def add(self, item: str, kind: str, error: Exception) -> None:
        """Count a failure, and warn once for each kind of item that is given up."""
        self.failures[item] += 1
        # Another account's experiment refuses every kind, for one reason.
        kind = "denied" if is_denied(error) else kind
        if self.failures[item] >= _TRIES and kind not in self._kinds_reported:
            self._kinds_reported.add(kind)
            self._warn(
                f"MLflow did not take {item}: {explain(error).rstrip('.')}. The rest is still "
                "sent, and the next command tries again."
            )


class Sender:
    """Sends each trial's results, configuration, traceback, pictures, checkpoint and files.

    It has one connection. It notes an item that fails in `refusals`, and raises only if a new
    connection is needed.
    """

    def __init__(
        self,
        server: Server,
        record: Record,
        store: SweepStore,
        sync_state: SyncState,
        refusals: Refusals,
        courier: Courier,
    ) -> None:
        self._record, self._store, self._sync_state = record, store, sync_state
        self._refusals, self._is_served = refusals, server.is_served
        self._runs, self._courier = Runs(server, record, sync_state, courier), courier
        self._copied_version, self._next_copy = 0, 0.0
        self._checked: dict[str, tuple[int, bool]] = {}
        """By run whose checkpoint was checked: the trial's epochs then, and whether it was kept."""
        self.waiting = {trial.number for trial in record.trials}
        """The trials for which something may still have to be sent."""

    def send(self, is_last: bool, throttle: Throttle) -> None:
        """Send what is due. The last round tries all again, and ends the sweep's own run."""
        self._record.flush()
        if not is_last:
            if self._record.running and time.monotonic() >= self._next_copy:
                with throttle():
                    self._send_sweep()
            self._send_trials(False, throttle)
            return
        self._refusals.failures.clear()
        for _ in range(_TRIES):
            self._send_trials(True, throttle)
            self._send_sweep(is_last=True)
            if all(count >= _TRIES for count in self._refusals.failures.values()):
                return

    def _send_sweep(self, is_last: bool = False) -> None:
        self._next_copy = time.monotonic() + RECORD_SECONDS
        version = self._store.journal_version()
        if is_last or version != self._copied_version:
            # No other MLflow's files can be read without the home.
            if self._is_served:
                self._try("record", None, lambda: self._runs.update_record(self._store))
            self._try("run", None, self._runs.update_sweep)
            self._copied_version = version

    def _send_trials(self, is_last: bool, throttle: Throttle) -> None:
        """Send all trials' results first, and then their checkpoints, which may take long."""
        with throttle():
            kept = worth_keeping(self._record)
            due = [trial for trial in list(self._record.trials) if self._is_due(trial, kept)]
            self.waiting = {trial.number for trial in due}
        is_behind = sum(not self._runs.is_current(trial) for trial in due) > BACKLOG
        if is_behind and self._record.running and not self._courier.process:
            self._courier.start()
        is_free = is_last or self._courier.process
        at_once = 2 * AT_ONCE if is_free else 1
        # Its threads are daemons, so a request that hangs does not delay Ctrl-C.
        with ThreadPool(AT_ONCE) if is_free and self._is_served else nullcontext() as pool:
            for_each = pool.map if pool else _in_turn
            for trials in (due[start : start + at_once] for start in range(0, len(due), at_once)):
                with throttle():
                    for_each(self._drop_if_restarted, trials)
                    if behind := [_still(t) for t in trials if not self._runs.is_current(t)]:
                        # MLflow gets nothing that a killed or replaced driver could still lose.
                        self._record.flush()
                        self._sync_state.journal_size = 0
                        for_each(self._send_results, behind)
                    for_each(lambda trial: self._send_small_files(trial, kept), trials)
        for trial in (trial for trial in due if trial.number in kept):
            with throttle():
                self._send_checkpoint(trial, True)
        for trial in due if self._record.space.metrics else ():
            with throttle():
                self._send_script(trial)

    def _is_due(self, trial: Trial, kept: set[int]) -> bool:
        run = self._sync_state.run(trial)
        return not (
            run
            and self._runs.is_current(trial)
            and run.texts == _texts_digest(trial)
            and self._has_checkpoint(trial, run, trial.number in kept)
            and run.script == self._script_stamp(trial)
        )

    def _script_stamp(self, trial: Trial) -> str:
        """Changes with each epoch, when the script ends, and when it starts again from nothing."""
        is_script = self._record.space.metrics
        return f"{trial.epochs} {self._is_live(trial)} {trial.legs}" if is_script else ""

    def _is_live(self, trial: Trial) -> bool:
        """Whether its script runs. One ends only after it is recorded as stopped."""
        return trial.is_busy and self._record.running

    def _has_checkpoint(self, trial: Trial, run: MirroredRun, is_kept: bool) -> bool:
        if not trial.history or self._record.state(trial) == "running":
            return True
        return self._checked.get(run.run_id) == (trial.epochs, is_kept)

    def _drop_if_restarted(self, trial: Trial) -> None:
        if self._record.space.metrics:
            logged = Logged.of(self._store, trial)
            self._try("new attempt", trial, lambda: self._runs.drop_if_restarted(trial, logged))

    def _send_results(self, trial: Trial) -> None:
        self._try("results", trial, lambda: self._runs.update_trial(trial))

    def _send_small_files(self, trial: Trial, kept: set[int]) -> None:
        if (run := self._sync_state.run(trial)) and run.texts != _texts_digest(trial):
            self._try("configuration", trial, lambda: self._store_texts(trial, run))
        if trial.number not in kept:
            self._send_checkpoint(trial, False)

    def _send_checkpoint(self, trial: Trial, is_kept: bool) -> None:
        if (run := self._sync_state.run(trial)) and not self._has_checkpoint(trial, run, is_kept):
            self._try("checkpoint", trial, lambda: self._store_checkpoint(trial, run, is_kept))
        self.waiting.discard(trial.number)

    def _send_script(self, trial: Trial) -> None:
        stamp, is_live = self._script_stamp(trial), self._is_live(trial)

        def send(run: MirroredRun) -> None:
            # Before a first epoch, it is not known which metrics the record will have.
            if trial.history or not is_live:
                logged = Logged.of(self._store, trial)
                self._runs.update_script(trial, run, logged, is_live)
            run.script = stamp

        if (run := self._sync_state.run(trial)) and run.script != stamp:
            self._try("script's logs and files", trial, lambda: send(run))

    def _store_texts(self, trial: Trial, run: MirroredRun) -> None:
        sent, artifacts = _texts_digest(trial), self._runs.artifacts(run.run_id)
        if not (run.texts or migrations.must_stay(self._record, artifacts, CONFIG)):
            artifacts.write(CONFIG, dump_yaml(entries.trial_config(self._record, trial)))
        if failure := trial.failure:
            artifacts.write(TRACEBACK, failure.traceback or failure.cause)
        run.texts = sent

    def _store_checkpoint(self, trial: Trial, run: MirroredRun, is_kept: bool) -> None:
        """Store the best checkpoint of a trial that is worth keeping, or else only its pictures."""
        epochs, best = trial.epochs, trial.best_epoch(self._record.goal)
        checkpoints = self._record.checkpoints(self._store, trial)
        copy = CheckpointCopy(artifacts := self._runs.artifacts(run.run_id), checkpoints, best)
        # A bucket has no hard links, and gets no second copy of the weights.
        if is_kept and (not artifacts.bucket or copy.is_present()):
            run.uploaded = run.pictures = best
            copy.store()
        else:
            if run.pictures != best:
                copy.store_pictures()
            elif run.uploaded:
                copy.remove()
            run.uploaded, run.pictures = 0, best
        self._checked[run.run_id] = epochs, is_kept

    def _try(self, kind: str, trial: Trial | None, step: Callable[[], None]) -> None:
        item = f"the {kind} of trial {trial.number}" if trial else f"the {kind} of the sweep"
        if self._refusals.failures[item] >= _TRIES:
            return
        try:
            step()
        except Exception as error:
            self._record.flush()
            if is_unavailable(error):
                raise
            if not self._runs.still_has(trial):
                raise RunsDeletedError from error
            self._refusals.add(item, kind, error)
        else:
            del self._refusals.failures[item]


def _texts_digest(trial: Trial) -> str:
    return digest([trial.failure.cause])[:8] if trial.failure else "config"


def _still(trial: Trial) -> Trial:
    """A copy. Its history is read last, so it is no older than its revision and its failure."""
    copy = replace(trial)
    copy.history = list(trial.history)
    return copy


def _in_turn(step: Callable[[Trial], None], trials: list[Trial]) -> None:
    for trial in trials:
        step(trial)
