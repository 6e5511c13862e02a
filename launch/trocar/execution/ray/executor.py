"""The executor of sweeps. Each leg is one trial of Ray Tune's."""

import time
from collections import deque
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from ray import tune
from ray.tune.experiment import Trial
from ray.tune.schedulers import FIFOScheduler
from ray.tune.search import Searcher

from trocar.errors import RunError
from trocar.execution.coordinator import Listener
from trocar.execution.executor import Scheduler
from trocar.execution.ray.allocation import Allocation
from trocar.execution.ray.cluster import Share
from trocar.storage.sweep import SweepStore
from trocar.store.trial import Trial as SweepTrial
from trocar_trainables.runtime.leg import Progress
from trocar_trainables.runtime.tune import LegTrainable

_SCRATCH = "ray-tune"
_LONGEST_WAIT = 60
"""After waiting this many seconds for an actor, a leg goes before newer ones."""
_MOST_RESTARTS = 5
"""The sweep stops once Tune's controller has crashed this often with no leg ending in between."""


class _LeaveTuneError(Exception):
    """Carries the driver's own error out through Tune, which cleans up only after `Exception`."""


class _EventQueue(tune.Callback):
    """Collects each trial's results and, at its end, its error or "". The searcher handles them.

    They are not handled here, because Tune would count an error raised here against the trial.
    """

    def __init__(self) -> None:
        self.events: deque[tuple[str, dict[str, Any] | str]] = deque()

    def on_trial_result(
        self, iteration: int, trials: list[Trial], trial: Trial, result: dict[str, Any], **info: Any
    ) -> None:
        self.events.append((trial.trial_id, result))

    def on_trial_complete(
        self, iteration: int, trials: list[Trial], trial: Trial, **info: Any
    ) -> None:
        self.events.append((trial.trial_id, ""))

    def on_trial_error(
        self, iteration: int, trials: list[Trial], trial: Trial, **info: Any
    ) -> None:
        self.events.append((trial.trial_id, str(trial.get_pickled_error() or "")))


@dataclass
class _Running:
    """A leg that has been given to Tune."""

    trial: SweepTrial
    share: Share
    ended: bool = False
    """Whether the worker reported the leg's end. If it never does, the worker died."""
    death: str | None = None
    """What became of the leg's own process, if that died and the worker did not."""


class _LegSearcher(Searcher):
    """Gives Tune the next leg. Tune asks at every turn of its loop, so the driver works here."""

    def __init__(self, executor: "TuneExecutor", scheduler: Scheduler) -> None:
        super().__init__()
        self._executor, self._allocation, self._scheduler = executor, executor.allocation, scheduler
        self.queue = _EventQueue()
        self.running: dict[str, _Running] = {}
        self.legs_ended = 0

    def suggest(self, trial_id: str) -> Any:
        try:
            self.handle_events()
            self._scheduler.tick()
            self._allocation.watch()
            has_room = self._allocation.has_room(each.share for each in self.running.values())
            offered = self._scheduler.next_leg() if has_room else None
        except BaseException as error:
            raise _LeaveTuneError from error
        if offered is None:
            return None if self.running else Searcher.FINISHED
        (number, leg), trials = offered, self._executor.trials
        share = self._allocation.share(trials[number], trials)
        self.running[trial_id] = _Running(trials[number], share)
        return {"leg": leg, "cpus": share.cpus, "gpus": share.gpus}

    def handle_events(self) -> None:
        while self.queue.events:
            trial_id, event = self.queue.events.popleft()
            if not (running := self.running.get(trial_id)):
                continue
            if isinstance(event, str):
                self.legs_ended += 1
                del self.running[trial_id]
                death = running.death if running.ended else event
                self._scheduler.release(running.trial.number, death)
            else:
                running.ended, running.death = event["ended"], event["death"]
                actor = event.pop("actor")
                # Popped, because Tune keeps each trial's last result in memory.
                for progress in event.pop("progress"):
                    answer = self._pass_on(running, progress)
                    if progress.waits:
                        actor.answer.remote(answer)

    def _pass_on(self, running: _Running, progress: Progress) -> int:
        """A trial that outgrows its part of a shared GPU has not failed. It gets a larger one."""
        trial, failure = running.trial, progress.failure
        is_memory = failure and failure.kind == "gpu_memory"
        if is_memory and self._allocation.enlarge(trial, running.share):
            share = self._allocation.share(trial, self._executor.trials)
            self._executor.listener.tell(
                f"trial {trial.number} ran out of GPU memory; retrying with {share}"
            )
            return 0
        return self._scheduler.hear(trial.number, progress)

    def on_trial_complete(
        self, trial_id: str, result: dict[str, Any] | None = None, error: bool = False
    ) -> None:
        """Nothing to do: the event queue gets the same event, and the error with it."""

    def save(self, checkpoint_path: str) -> None:
        """Nothing to save: all state is in the sweep's record."""


class _NewestFirst(FIFOScheduler):
    """Gives a freed actor to the newest leg.

    Tune's default gives it to the oldest waiting one and cancels that leg's own actor, so with
    short legs a second worker never finishes starting.
    """

    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._waiting: dict[Trial, float] = {}

    def on_trial_add(self, tune_controller: Any, trial: Trial) -> None:
        self._waiting[trial] = time.monotonic()

    def choose_trial_to_run(self, tune_controller: Any) -> Trial | None:
        self._waiting = {t: at for t, at in self._waiting.items() if t.status == Trial.PENDING}
        if not self._waiting:
            return None
        oldest, since = next(iter(self._waiting.items()))
        starved = time.monotonic() - since > _LONGEST_WAIT
        return oldest if starved else next(reversed(self._waiting))


@dataclass(frozen=True)
class TuneExecutor:
    """Runs legs on the connected cluster, as many at once as `allocation` has room for."""

    allocation: Allocation
    trials: list[SweepTrial]
    """The record's own list, from which each leg's share of a GPU follows."""
    store: SweepStore
    listener: Listener

    def run(self, scheduler: Scheduler) -> None:
        restarts = 0
        while True:
            searcher = _LegSearcher(self, scheduler)
            try:
                return self._run_tune(searcher)
            except _LeaveTuneError as carrier:
                raise (carrier.__cause__ or carrier) from None
            except Exception as error:
                # Tune's controller can crash when an actor dies at the wrong moment. All state is
                # in the record, so a new controller can carry on, and no trial fails.
                scheduler.tick()
                searcher.handle_events()
                self.store.home.disks.require_room(error)
                self.listener.log("Ray Tune's controller crashed. A new one carries on.", error)
                for running in searcher.running.values():
                    scheduler.release(running.trial.number)
                restarts = 1 if searcher.legs_ended else restarts + 1
                if restarts >= _MOST_RESTARTS:
                    raise RunError(
                        f"Ray Tune keeps failing: {error}\nRun the same command to resume."
                    ) from error

    def _run_tune(self, searcher: _LegSearcher) -> None:
        try:
            tune.run(
                tune.with_resources(LegTrainable, _resources),
                name=_SCRATCH,
                storage_path=str(self.store.notes.local()),
                search_alg=searcher,
                scheduler=_NewestFirst(),
                callbacks=[searcher.queue],
                num_samples=-1,
                reuse_actors=True,
                trial_dirname_creator=lambda trial: "leg",
                raise_on_failed_trial=False,
                verbose=0,
            )
        finally:
            with suppress(OSError):
                self.store.notes.delete(_SCRATCH)


def _resources(config: dict[str, Any]) -> tune.PlacementGroupFactory:
    return tune.PlacementGroupFactory([{"CPU": config["cpus"], "GPU": config["gpus"]}])
