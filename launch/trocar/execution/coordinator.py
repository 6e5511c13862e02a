"""The driver's work: assigning legs to workers, and recording their epochs and failures.

A leg trains one trial from its last checkpoint up to a given epoch.
"""

import math
import time
from collections import Counter
from dataclasses import dataclass, replace

from trocar.analysis.ranking import chosen_finalists
from trocar.errors import RunError, disk_full, full_folder, require_room
from trocar.execution import logs
from trocar.execution.allocation import Allocation
from trocar.execution.input_files import InputFiles
from trocar.execution.listener import Listener
from trocar.execution.pruning import Pruner
from trocar.execution.ray.cluster import Share
from trocar.execution.repeated_errors import RepeatedErrors
from trocar.search.planner import Planner
from trocar.store.home import Home
from trocar.store.record import Record
from trocar.store.trial import Trial
from trocar_trainables.runtime.failures import Failure, says_disk_full
from trocar_trainables.runtime.leg import Leg, Progress
from trocar_trainables.runtime.watchdog import collect_hang
from trocar_trainables.wording import counted

_MOST_LOSSES = 5
"""A trial fails once its worker has died this many times without finishing a new epoch."""


@dataclass
class Assignment:
    """A leg that has been given to Tune, with the resources that it asked for."""

    trial: Trial
    leg: Leg
    share: Share
    ended: bool = False
    """Whether the worker reported the leg's end. If it never does, the worker died."""


class Coordinator:
    """Coordinates one run of a sweep. It is the only writer of the record meanwhile."""

    def __init__(
        self,
        record: Record,
        home: Home,
        planner: Planner,
        allocation: Allocation,
        files: InputFiles,
        listener: Listener,
    ) -> None:
        self._record, self._home, self._planner = record, home, planner
        self._allocation, self._files, self._listener = allocation, files, listener
        self._folder = home.sweep(record.space.name)
        self._started = time.monotonic() - record.seconds
        self._losses: Counter[int] = Counter()
        self._hung: set[int] = set()
        self._slowest = max((e.seconds for t in record.trials for e in t.history), default=0)
        # Each run gives failed trials another chance, since their cause may have been mended.
        failed = record.failed
        for trial in failed:
            record.set_failure(trial, None)
            self._folder.traceback(trial.number).unlink(missing_ok=True)
        self._errors = RepeatedErrors(record, {trial.number for trial in failed})
        self._pruner = Pruner(record, self._folder, planner)
        # Once the planner has nothing to offer, it is not asked again until a leg ends.
        self._ask_planner = True
        self._confirming = False
        self.active: dict[int, Assignment] = {}
        """The legs in training or waiting for a worker, by trial number."""

    @property
    def seconds(self) -> float:
        """The sweep's running time, summed over all its runs."""
        return time.monotonic() - self._started

    def assign(self) -> Assignment | None:
        """The next leg, if there is one and room for it."""
        self._listener.refresh(self.seconds, len(self.active))
        self._allocation.watch()
        self._pruner.prune_if_due(self.active.keys())
        if self._errors.should_stop():
            # The active legs may yet show that only some configurations are at fault.
            if self.active:
                return None
            raise self._errors.error()
        if not (
            self._ask_planner and self._allocation.has_room(a.share for a in self.active.values())
        ):
            return None
        hours = self._record.space.budget.hours
        left = hours * 3600 - self.seconds if hours else math.inf
        trial = self._planner.next_leg(self.active.keys(), left)
        if trial is None:
            self._ask_planner = False
            return None
        if edited := self._files.edited():
            # A new worker would read the edited file. The active legs have read the old one.
            self._ask_planner = False
            if self.active:
                return None
            raise RunError(
                f"{edited} changed while the sweep ran, so it has stopped. Undo the change and run "
                "the same command, or add --accept-changes if no result changes."
            )
        self._announce(trial)
        self._planner.pruned.discard(trial.number)
        self._record.begin_leg(trial)
        leg = Leg(
            self._record.recipe(trial, self._home.cache),
            self._record.checkpoints(self._folder, trial),
            trial.target,
            self._timeout(),
            math.inf if not hours or self._planner.must_finish(trial) else left,
        )
        share = self._allocation.share(trial, self._record.trials)
        self.active[trial.number] = Assignment(trial, leg, share)
        return self.active[trial.number]

    def record_progress(self, assignment: Assignment, progress: Progress) -> None:
        record, trial = self._record, assignment.trial
        if progress.damaged:
            self._listener.tell(
                f"trial {trial.number}: the checkpoint {', '.join(progress.damaged)} is damaged; "
                f"going on from epoch {len(progress.epochs)}"
            )
        if progress.setup_seconds > trial.setup_seconds + 1:
            record.note(trial, setup_seconds=progress.setup_seconds)
        if progress.gpu_memory > trial.gpu_memory:
            record.note(trial, gpu_memory=progress.gpu_memory)
        for number, epoch in progress.epochs.items():
            known = trial.epochs
            record.add_epoch(trial, number, epoch, self.seconds)
            if trial.epochs > known:
                self._losses.pop(trial.number, None)
                self._slowest = max(self._slowest, epoch.seconds)
                self._errors.saw_epoch(number)
                self._listener.epoch(trial)
        if progress.failure:
            self._fail(assignment, progress.failure)

    def release(self, assignment: Assignment, error: str = "") -> None:
        """Take a leg off the active ones. It has ended, or else its worker died with `error`."""
        trial = assignment.trial
        del self.active[trial.number]
        self._ask_planner = True
        if not (assignment.ended or trial.failure):
            self._handle_lost_worker(assignment, error)
        self._record.close_if_ended(trial)

    def recover_from_crash(self, error: Exception) -> None:
        """Drop the active legs after Tune has crashed. They are assigned again, and none fails."""
        if says_disk_full(error) or full_folder(self._home.root):
            raise disk_full(self._home.root) from error
        self._listener.log("Ray Tune's controller crashed. A new one carries on.", error)
        self.active.clear()
        self._ask_planner = True

    def finish(self) -> None:
        """Mark the sweep as finished, once no leg is left to run."""
        for trial in self._record.trials:
            self._record.close_if_ended(trial)
        self._record.update(finished=True, seconds=self.seconds)
        self._pruner.prune()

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
        if trial.epochs and not record.checkpoints(self._folder, trial).folders():
            self._listener.tell(
                f"trial {trial.number} is trained again from its start, as its checkpoint was "
                "removed"
            )

    def _handle_lost_worker(self, assignment: Assignment, error: str) -> None:
        number, directory = assignment.trial.number, assignment.leg.checkpoints.directory
        stacks, output = collect_hang(directory), logs.last_output(directory)
        details = stacks or f"{error}\n\nThe end of its output.log:\n{output or '(empty)'}"
        self._listener.log(f"The worker of trial {number} ended:\n{details.strip()}")
        # Writing to a mapped file on a full disk raises no error: it kills with SIGBUS.
        require_room(self._home.root)
        self._losses[number] += 1
        if stacks and number in self._hung:
            cause = (
                f"timed out twice, after {assignment.leg.timeout / 60:.3g} minutes without an "
                "epoch or a heartbeat. If it is only slow, raise budget.timeout_minutes."
            )
            self._fail(assignment, Failure("error", cause, stacks, "timed out"))
        elif self._losses[number] >= _MOST_LOSSES:
            hint = "Is it out of memory, or crashing?"
            if "SIGBUS" in output or "Bus error" in output:
                hint = "It got SIGBUS: is a disk, a quota or /dev/shm full?"
            cause = f"its worker died {_MOST_LOSSES} times running. {hint}"
            self._fail(assignment, Failure("error", cause, details.strip(), "worker died"))
        else:
            if stacks:
                self._hung.add(number)
            what = "timed out" if stacks else "lost its worker"
            self._listener.tell(f"trial {number} {what}; it carries on from its last checkpoint")

    def _fail(self, assignment: Assignment, failure: Failure) -> None:
        trial = assignment.trial
        if failure.kind == "disk_full":
            self._listener.log(f"Trial {trial.number} could not write:\n{failure.traceback}")
            raise disk_full(self._home.root)
        if failure.kind == "gpu_memory" and self._allocation.enlarge(trial, assignment.share):
            share = self._allocation.share(trial, self._record.trials)
            self._listener.tell(
                f"trial {trial.number} ran out of GPU memory; retrying with {share}"
            )
            return
        # It goes into the record, and from there into MLflow and reports.
        cause, traceback = map(logs.without_secrets, (failure.cause, failure.traceback))
        failure = replace(failure, cause=cause, traceback=traceback)
        if failure.kind != "diverged":
            logs.write_traceback(self._folder, trial.number, failure)
        self._record.set_failure(trial, failure)
        self._listener.tell(f"trial {trial.number} {self._record.state(trial)}: {failure.cause}")
        if failure.kind != "diverged":
            self._errors.saw_failure(trial, failure)

    def _timeout(self) -> float:
        """The seconds that a leg may go without an epoch or a heartbeat."""
        if minutes := self._record.space.budget.timeout_minutes:
            return minutes * 60
        return max(3600, 20 * self._slowest) if self._slowest else 6 * 3600
