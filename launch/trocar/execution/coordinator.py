"""The driver's work: assigning legs to workers, and recording their epochs and failures.

A leg trains one trial from its last checkpoint up to a given epoch.
"""

import math
import statistics
import time
from collections import Counter, deque
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Protocol

from trocar.analysis.ranking import chosen_finalists
from trocar.errors import RunError
from trocar.execution.input_files import InputFiles
from trocar.execution.keeper import Keeper
from trocar.execution.pruning import Pruner
from trocar.execution.repeated_errors import RepeatedErrors
from trocar.search.planner import Planner
from trocar.storage.sweep import SweepStore
from trocar.store.pulse import Pulse, Worker
from trocar.store.record import Record
from trocar.store.trial import Trial
from trocar.text import without_secrets
from trocar_trainables.runtime.failures import Failure
from trocar_trainables.runtime.leg import Leg, Progress
from trocar_trainables.runtime.worker import pulse_seconds
from trocar_trainables.wording import counted

_MOST_LOSSES = 5
"""A trial fails once its worker has died this many times without finishing a new epoch."""
_START_SECONDS, _SPARE_SECONDS = 120, 5
"""Beyond its timeout, a leg may be silent this long: before its first report, and later."""
_ASTRAY_SECONDS = 90
"""The sweep stops once its workers have found no home, and ended no epoch, for this long."""
_LAG_SECONDS = 2
"""No leg begins while a change to the record has waited longer than this to be stored."""


class Listener(Protocol):
    """How a running sweep reports its progress, without knowing how that is shown."""

    def tell(self, message: str) -> None:
        """A message for the user."""

    def log(self, message: str, error: BaseException | None = None) -> None:
        """A detail for the driver's log only, with the traceback of `error`."""

    def epoch(self, trial: Trial) -> None:
        """A trial's latest epoch has been recorded."""

    def step(self, message: str) -> None:
        """How far a trial's set-up is."""


@dataclass
class _Active:
    leg: Leg
    patience: float
    """The seconds for which it may still be silent."""
    worker: Worker
    began: float | None
    """The sweep's running time then, less its trial's earlier epochs. None among a run's first.

    Those also start their workers, so they do not tell what a leg takes.
    """
    stray: str = ""
    """Why its worker cannot reach the home, if so. Then nothing more that it reports counts."""
    must_end: bool = False


class Coordinator:
    """The `Scheduler` of one run of a sweep, and the only writer of the record meanwhile.

    `check` is called often, and may raise to stop the sweep. `steer` is called between the others.
    """

    def __init__(
        self,
        record: Record,
        store: SweepStore,
        planner: Planner,
        files: InputFiles,
        listener: Listener,
        check: Callable[[], None],
        steer: Callable[["Coordinator"], None] = lambda coordinator: None,
    ) -> None:
        self._record, self._store, self._listener = record, store, listener
        self._check, self._steer = check, steer
        self._slots, self._overheads, self._is_warm = 1, deque[float](maxlen=50), False
        self._started = time.monotonic() - record.seconds
        self._losses: Counter[int] = Counter()
        self._hung: set[int] = set()
        self._slowest = max((e.seconds for t in record.trials for e in t.history), default=0)
        # Each run gives failed trials another chance, since their cause may have been mended.
        failed = record.failed
        for trial in failed:
            self._forgive(trial)
        self._errors = RepeatedErrors(record, {trial.number for trial in failed})
        self._keeper = Keeper(record, store)
        self.replan(planner, files)
        self._unsettled = store.trial_numbers()
        """The trials for which a lost leg may have left something, or may yet."""
        known = [t for t in record.trials if t.checkpoints or t.number in self._unsettled]
        self._keeper.settle(known, self.seconds)
        self._unsettled -= {trial.number for trial in record.trials}
        self._ticked, self._astray_since, self._stray = time.monotonic(), math.inf, ""
        self._active: dict[int, _Active] = {}
        """The legs in training, by trial number."""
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

    def pulse(self) -> Pulse:
        workers = [active.worker.copy() for active in self._active.values()]
        return Pulse(self.seconds, workers, self._slots, statistics.median(self._overheads or [0]))

    def replan(self, planner: Planner, files: InputFiles) -> None:
        """Go on under the record's present space."""
        record, self._planner, self._files = self._record, planner, files
        self._pruner = Pruner(record, self._keeper, planner)
        # Once the planner has nothing to offer, it is not asked again until a leg ends.
        self._ask_planner, self._confirming = True, False
        untried = [
            start for start in planner.starts[not record.baseline :] if not record.find(start)
        ]
        if left_out := max(0, len(untried) - record.trials_left):
            self._listener.tell(
                f"The budget leaves no room for {counted(left_out, 'starting point')}. Raise it, "
                "or use `trocar add`."
            )

    def put_first(self, trial: Trial) -> None:
        """Have a trial train next, and to full length."""
        if trial.failure:
            self._forgive(trial)
        self._record.pin(trial)
        self._ask_planner = True

    def stop(self, trial: Trial) -> None:
        self._record.stop(trial)
        self._ask_planner = True
        if active := self._active.get(trial.number):
            active.must_end = True

    def tick(self) -> list[int]:
        self._check()
        self._record.flush(math.inf)
        self._steer(self)
        self._pruner.prune_if_due(self._active.keys())
        # While the driver itself was held up, it could not have heard its legs.
        now = time.monotonic()
        passed, self._ticked = min(now - self._ticked, 2), now
        for active in self._active.values():
            active.patience -= passed
        return [n for n, active in self._active.items() if active.must_end or active.patience < 0]

    def next_leg(self) -> tuple[int, Leg] | None:
        is_astray = self.seconds - self._astray_since > _ASTRAY_SECONDS
        if is_astray or self._errors.should_stop():
            # The active legs may yet show that only some nodes or configurations are at fault.
            if self._active:
                return None
            if is_astray:
                raise RunError(f"{self._stray}. Mend that, and run the same command.")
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
        record, store = self._record, self._store
        if trial.number in self._unsettled:
            self._keeper.settle([trial], self.seconds)
        self._announce(trial)
        record.begin_leg(trial)
        # A script's folder must be known to be in use, even if the driver is killed next.
        record.flush(0 if record.space.metrics else _LAG_SECONDS, self._check)
        # For a trial that cannot pause, `goes_on` decides that when the time is up.
        may_overrun = left < math.inf and record.space.can_pause
        leg = Leg(
            record.recipe(trial, store.home.cached.address()),
            record.checkpoints(store, trial),
            trial.target,
            self._timeout(),
            math.inf if may_overrun and self._planner.must_finish(trial) else left,
            self._files.libraries,
            store.notes,
            trial.workplace,
        )
        now = self.seconds
        worker = Worker(trial=trial.number, doing="setting up", until=leg.until, since=now, step="")
        self._active[trial.number] = _Active(
            leg,
            leg.timeout + _START_SECONDS,
            worker,
            now - trial.seconds if self._is_warm else None,
        )
        self._slots = max(self._slots, len(self._active))
        return trial.number, leg

    def hear(self, number: int, progress: Progress) -> int:
        record, trial, active = self._record, self._record.trials[number], self._active[number]
        timeout = active.leg.timeout
        active.patience = timeout + pulse_seconds(timeout) + _SPARE_SECONDS
        if progress.failure and progress.failure.kind == "home":
            self._note_stray(active, progress.failure.cause)
        elif progress.checkpoint and not active.leg.checkpoints.is_visible(progress.checkpoint):
            self._note_stray(active, f"the worker of trial {number} saves outside the home")
            active.must_end = True
        if active.stray:
            return 0
        if progress.setup_seconds > trial.setup_seconds + 1:
            record.note(trial, setup_seconds=progress.setup_seconds)
        if progress.gpu_memory > trial.gpu_memory:
            record.note(trial, gpu_memory=progress.gpu_memory)
        self._add_epochs(trial, progress)
        self._follow(active.worker, progress)
        if progress.failure:
            self._fail(trial, progress.failure)
        if progress.has_ended:
            record.note(trial, target=trial.epochs, ended="completed")
        if progress.note:
            self._tell_once(f"Note: {progress.note}")
        if progress.waits and not trial.ended and self._decide(trial):
            active.worker["until"] = trial.target
            return trial.target
        return 0

    def release(self, number: int, death: str | None = None) -> None:
        record, trial, active = self._record, self._record.trials[number], self._active.pop(number)
        self._ask_planner = True
        if death is None and not trial.failure and active.began is not None:
            self._overheads.append(max(0, self.seconds - active.began - trial.seconds))
        self._is_warm = True
        if death is not None or active.stray:
            self._unsettled.add(number)
            epochs = trial.epochs
            self._keeper.settle([trial], self.seconds)
            if trial.epochs > epochs:
                self._losses.pop(number, None)
        elif trial.is_busy:
            record.note(trial, is_busy=False)
            if trial.workplace and record.state(trial) == "completed":
                self._keeper.drop_former_workplaces(trial)
        if active.stray:
            self._astray_since, self._stray = min(self._astray_since, self.seconds), active.stray
        elif death is not None and not (trial.failure or trial.ended or active.must_end):
            self._handle_lost_worker(trial, active, death)
        self._decide_if_cut_off(trial)
        record.close_if_ended(trial)

    def finish(self) -> None:
        """Mark the sweep as finished, once no leg is left to run."""
        record = self._record
        self._keeper.settle((t for t in record.trials if t.number in self._unsettled), self.seconds)
        for trial in record.trials:
            record.close_if_ended(trial)
        record.update(finished=True, seconds=self.seconds)
        self._pruner.prune()
        record.flush(check=self._check)
        self._keeper.close()

    def leave(self) -> None:
        """In place of `finish`, if the sweep is interrupted or cannot go on."""
        with suppress(OSError, RunError):
            self._record.update(seconds=self.seconds)
        self._keeper.close(_SPARE_SECONDS)

    def _add_epochs(self, trial: Trial, progress: Progress) -> None:
        record, keeper = self._record, self._keeper
        if progress.damaged:
            self._listener.tell(
                f"trial {trial.number}: the checkpoint {', '.join(progress.damaged)} is damaged; "
                f"going on from epoch {len(progress.epochs)}"
            )
            named = trial.checkpoints.items()
            keeper.name(trial, {e: name for e, name in named if name not in progress.damaged})
        for index, epoch in progress.epochs.items():
            known = trial.epochs
            with record.together():
                record.add_epoch(trial, index, epoch, self.seconds)
                if name := progress.checkpoint:
                    checkpoints = record.checkpoints(self._store, trial)
                    keeper.name(trial, checkpoints.with_latest(name, trial.history[:index]))
            if trial.epochs > known:
                self._losses.pop(trial.number, None)
                self._slowest, self._astray_since = max(self._slowest, epoch.seconds), math.inf
                self._errors.saw_epoch(index)
                self._listener.epoch(trial)

    def _follow(self, worker: Worker, progress: Progress) -> None:
        # A leg begins by reporting the epochs that it has, and then that it is set up.
        if progress.setup_seconds or (progress.epochs and worker["doing"] == "training"):
            worker["doing"], worker["since"] = "training", self.seconds
        if progress.step is not None:
            worker["step"] = progress.step
        if progress.step and worker["doing"] == "setting up":
            self._listener.step(f"trial {worker['trial']}: {progress.step}")

    def _forgive(self, trial: Trial) -> None:
        self._record.set_failure(trial, None)
        self._store.set_traceback(trial.number, None)
        self._losses.pop(trial.number, None)
        self._hung.discard(trial.number)

    def _note_stray(self, active: _Active, cause: str) -> None:
        if not active.stray:
            active.stray = cause.rstrip(".")
            self._tell_once(f"Warning: {active.stray}. Its trials carry on elsewhere.")

    def _tell_once(self, message: str) -> None:
        if message not in self._notes:
            self._notes.add(message)
            self._listener.tell(message)

    def _decide(self, trial: Trial) -> bool:
        """Whether a trial that cannot pause goes on, to its `target`. If not, it stops for good."""
        if not (goes_on := self._planner.goes_on(trial, self._seconds_left)):
            self._record.stop(trial)
        return goes_on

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
        if trial.epochs and not trial.checkpoints:
            why = "its checkpoint was removed" if record.space.can_pause else "it cannot resume"
            self._listener.tell(f"trial {trial.number} is trained again from its start, as {why}")

    def _handle_lost_worker(self, trial: Trial, active: _Active, error: str) -> None:
        number, leg = trial.number, active.leg
        stacks, output = leg.logs.collect()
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
            what = "timed out" if stacks or active.patience < 0 else "lost its worker"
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
