"""The driver's work: assigning legs to workers, and recording their epochs and failures.

A leg trains one trial from its last checkpoint up to a given epoch.
"""

import math
import time
from collections import Counter
from collections.abc import Callable, Collection
from dataclasses import replace
from typing import Protocol

from trocar.analysis.ranking import chosen_finalists
from trocar.errors import RunError
from trocar.execution.input_files import InputFiles
from trocar.execution.pruning import Pruner
from trocar.search.planner import Planner
from trocar.storage.sweep import SweepStore
from trocar.store.record import Record
from trocar.store.trial import Trial
from trocar.text import without_secrets
from trocar_trainables.runtime.failures import Failure
from trocar_trainables.runtime.leg import Leg, Progress
from trocar_trainables.runtime.worker import collect_hang, last_output
from trocar_trainables.wording import counted

_MOST_LOSSES = 5
"""A trial fails once its worker has died this many times without finishing a new epoch."""


class Listener(Protocol):
    """How a running sweep reports its progress, without knowing how that is shown."""

    def tell(self, message: str) -> None:
        """A message for the user."""

    def log(self, message: str, error: BaseException | None = None) -> None:
        """A detail for the driver's log only, with the traceback of `error`."""

    def epoch(self, trial: Trial) -> None:
        """A trial's latest epoch has been recorded."""

    def refresh(self, seconds: float, workers: int) -> None:
        """Called many times a second, with the sweep's running time and the legs in training."""


class Coordinator:
    """The `Scheduler` of one run of a sweep, and the only writer of the record meanwhile.

    `check` is called often, and may raise to stop the sweep.
    """

    def __init__(
        self,
        record: Record,
        store: SweepStore,
        planner: Planner,
        files: InputFiles,
        listener: Listener,
        check: Callable[[], None],
    ) -> None:
        self._record, self._store, self._planner = record, store, planner
        self._files, self._listener, self._check = files, listener, check
        self._started = time.monotonic() - record.seconds
        self._losses: Counter[int] = Counter()
        self._hung: set[int] = set()
        self._slowest = max((e.seconds for t in record.trials for e in t.history), default=0)
        # Each run gives failed trials another chance, since their cause may have been mended.
        failed = record.failed
        for trial in failed:
            record.set_failure(trial, None)
            store.set_traceback(trial.number, None)
        self._errors = RepeatedErrors(record, {trial.number for trial in failed})
        self._pruner = Pruner(record, self._store, planner)
        # Once the planner has nothing to offer, it is not asked again until a leg ends.
        self._ask_planner = True
        self._confirming = False
        self._active: dict[int, Leg] = {}
        """The legs in training or waiting for a worker, by trial number."""
        self._notes: set[str] = set()
        for trial in record.trials:
            self._decide_if_cut_off(trial)

    @property
    def seconds(self) -> float:
        """The sweep's running time, summed over all its runs."""
        return time.monotonic() - self._started

    @property
    def _seconds_left(self) -> float:
        hours = self._record.space.budget.hours
        return hours * 3600 - self.seconds if hours else math.inf

    def tick(self) -> None:
        self._check()
        self._listener.refresh(self.seconds, len(self._active))
        self._pruner.prune_if_due(self._active.keys())

    def next_leg(self) -> tuple[int, Leg] | None:
        if self._errors.should_stop():
            # The active legs may yet show that only some configurations are at fault.
            if self._active:
                return None
            raise self._errors.error()
        if not self._ask_planner:
            return None
        left = self._seconds_left
        trial = self._planner.next_leg(self._active.keys(), left)
        if trial is None:
            self._ask_planner = False
            return None
        if edited := self._files.edited():
            # A new worker would read the edited file. The active legs have read the old one.
            self._ask_planner = False
            if self._active:
                return None
            raise RunError(
                f"{edited} changed while the sweep ran, so it has stopped. Undo the change and run "
                "the same command, or add --accept-changes if no result changes."
            )
        self._announce(trial)
        self._record.begin_leg(trial)
        # For a trial that cannot pause, `goes_on` decides that when the time is up.
        may_overrun = left < math.inf and self._record.space.can_pause
        leg = self._active[trial.number] = Leg(
            self._record.recipe(trial, self._store.home.cache),
            self._record.checkpoints(self._store, trial),
            trial.target,
            self._timeout(),
            math.inf if may_overrun and self._planner.must_finish(trial) else left,
            self._files.libraries,
            self._store.notes,
        )
        return trial.number, leg

    def hear(self, number: int, progress: Progress) -> int:
        record, trial = self._record, self._record.trials[number]
        if progress.damaged:
            self._listener.tell(
                f"trial {trial.number}: the checkpoint {', '.join(progress.damaged)} is damaged; "
                f"going on from epoch {len(progress.epochs)}"
            )
        if progress.setup_seconds > trial.setup_seconds + 1:
            record.note(trial, setup_seconds=progress.setup_seconds)
        if progress.gpu_memory > trial.gpu_memory:
            record.note(trial, gpu_memory=progress.gpu_memory)
        for index, epoch in progress.epochs.items():
            known = trial.epochs
            record.add_epoch(trial, index, epoch, self.seconds)
            if trial.epochs > known:
                self._losses.pop(trial.number, None)
                self._slowest = max(self._slowest, epoch.seconds)
                self._errors.saw_epoch(index)
                self._listener.epoch(trial)
        if progress.failure:
            self._fail(trial, progress.failure)
        if progress.has_ended:
            record.note(trial, target=trial.epochs, ended="completed")
        if progress.note and progress.note not in self._notes:
            self._notes.add(progress.note)
            self._listener.tell(f"Note: {progress.note}")
        return self._decide(trial) if progress.waits else 0

    def release(self, number: int, death: str | None = None) -> None:
        trial, leg = self._record.trials[number], self._active.pop(number)
        self._ask_planner = True
        if death is not None and not (trial.failure or trial.ended):
            self._handle_lost_worker(trial, leg, death)
        self._decide_if_cut_off(trial)
        self._record.close_if_ended(trial)

    def finish(self) -> None:
        """Mark the sweep as finished, once no leg is left to run."""
        for trial in self._record.trials:
            self._record.close_if_ended(trial)
        self._record.update(finished=True, seconds=self.seconds)
        self._pruner.prune()

    def _decide(self, trial: Trial) -> int:
        """The epoch up to which a trial that cannot pause goes on, or 0 if it stops for good."""
        if self._planner.goes_on(trial, self._seconds_left):
            return trial.target
        self._record.note(trial, target=trial.epochs, ended="stopped")
        return 0

    def _decide_if_cut_off(self, trial: Trial) -> None:
        """For a trial that cannot pause, and lost its process or its driver just at a rung."""
        if not self._record.space.can_pause and self._record.state(trial) == "paused":
            self._decide(trial)

    def _announce(self, trial: Trial) -> None:
        record, confirm = self._record, self._record.space.confirm
        if confirm and trial.confirms is not None and not self._confirming:
            self._confirming = True
            numbers = [str(finalist.number) for finalist in chosen_finalists(record)]
            self._listener.tell(
                f"The search is over. Confirming {counted(len(numbers), 'finalist')} "
                f"({', '.join(numbers)}) "
                + (
                    f"on {confirm.folds} folds."
                    if confirm.folds
                    else f"with {confirm.seeds} fresh seeds each."
                )
            )
        if trial.epochs and not record.checkpoints(self._store, trial).epochs():
            why = "its checkpoint was removed" if record.space.can_pause else "it cannot resume"
            self._listener.tell(f"trial {trial.number} is trained again from its start, as {why}")

    def _handle_lost_worker(self, trial: Trial, leg: Leg, error: str) -> None:
        number, stored = trial.number, leg.checkpoints.objects
        stacks, output = collect_hang(stored), last_output(stored)
        details = stacks or f"{error}\n\nThe end of its output.log:\n{output or '(empty)'}"
        self._listener.log(f"The worker of trial {number} ended:\n{details.strip()}")
        # Writing to a mapped file on a full disk raises no error: it kills with SIGBUS.
        self._store.home.disks.require_room()
        self._losses[number] += 1
        if stacks and number in self._hung:
            cause = (
                f"timed out twice, after {leg.timeout / 60:.3g} minutes without an "
                "epoch or a heartbeat. If it is only slow, raise budget.timeout_minutes."
            )
            self._fail(trial, Failure("error", cause, stacks, "timed out"))
        elif self._losses[number] >= _MOST_LOSSES:
            hint = "Is it out of memory, or crashing?"
            if "SIGBUS" in output or "Bus error" in output:
                hint = "It got SIGBUS: is a disk, a quota or /dev/shm full?"
            cause = f"its worker died {_MOST_LOSSES} times running. {hint}"
            self._fail(trial, Failure("error", cause, details.strip(), "worker died"))
        else:
            if stacks:
                self._hung.add(number)
            what = "timed out" if stacks else "lost its worker"
            then = "; it carries on from its last checkpoint" * self._record.space.can_pause
            self._listener.tell(f"trial {number} {what}{then}")

    def _fail(self, trial: Trial, failure: Failure) -> None:
        if failure.kind == "disk_full":
            self._listener.log(f"Trial {trial.number} could not write:\n{failure.traceback}")
            raise self._store.home.disks.error()
        # It goes into the record, and from there into MLflow and reports.
        cause, traceback = map(without_secrets, (failure.cause, failure.traceback))
        failure = replace(failure, cause=cause, traceback=traceback)
        if failure.kind != "diverged":
            self._store.set_traceback(trial.number, f"{cause}\n\n{traceback}".rstrip())
        self._record.set_failure(trial, failure)
        self._listener.tell(f"trial {trial.number} {self._record.state(trial)}: {failure.cause}")
        if failure.kind != "diverged":
            self._errors.saw_failure(trial, failure)

    def _timeout(self) -> float:
        """The seconds that a leg may go without an epoch or a heartbeat."""
        if minutes := self._record.space.budget.timeout_minutes:
            return minutes * 60
        return max(3600, 20 * self._slowest) if self._slowest else 6 * 3600


class RepeatedErrors:
    """Counts the trials that fail with the same error in a row.

    The count starts again when any trial finishes a later epoch than these reached.

    Args:
        record: The sweep's record.
        retried: The trials that had failed in an earlier run. They are not counted again, or a few
            bad configurations would stop every run.
    """

    def __init__(self, record: Record, retried: Collection[int]) -> None:
        self._record = record
        self._retried = retried
        self._trials: list[Trial] = []
        self._failure = Failure("error", "")

    def saw_failure(self, trial: Trial, failure: Failure) -> None:
        if failure.signature != self._failure.signature:
            self._trials = []
        self._failure = failure
        self._trials.append(trial)

    def saw_epoch(self, number: int) -> None:
        if self._trials and number > self._furthest():
            self._trials = []

    def should_stop(self) -> bool:
        count = sum(trial.number not in self._retried for trial in self._trials)
        if count < 4:
            return False
        # If other trials have got further, the pipeline works, so more failures are tolerated.
        return count >= 8 or all(trial.epochs <= self._furthest() for trial in self._record.trials)

    def error(self) -> RunError:
        return RunError(
            f"{len(self._trials)} trials in a row failed the same way, so the sweep has stopped. "
            "Mend the cause and run the same command: they will be tried again.\n\n"
            + explain(self._failure)
        )

    def _furthest(self) -> int:
        return max(trial.epochs for trial in self._trials)


def explain(failure: Failure) -> str:
    """What to show of a failure: its cause for bad input, or the end of its traceback for a bug."""
    if failure.is_bad_input or not failure.is_exception:
        return failure.cause
    return "\n".join(failure.traceback.splitlines()[-12:])
