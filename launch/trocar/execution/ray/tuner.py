"""Running the coordinator's legs with Ray Tune. Each leg is one Tune trial."""

import shutil
import time
from collections import deque
from collections.abc import Callable
from pathlib import Path
from typing import Any

from ray import tune
from ray.tune.experiment import Trial
from ray.tune.schedulers import FIFOScheduler
from ray.tune.search import Searcher

from trocar.errors import RunError
from trocar.execution.coordinator import Assignment, Coordinator
from trocar_trainables.runtime.tune import LegTrainable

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


class _LegSearcher(Searcher):
    """Gives Tune the next leg. Tune asks at every turn of its loop, so the driver works here."""

    def __init__(
        self, coordinator: Coordinator, queue: _EventQueue, check: Callable[[], None]
    ) -> None:
        super().__init__()
        self._coordinator, self._queue, self._check = coordinator, queue, check
        self._assignments: dict[str, Assignment] = {}
        self.legs_ended = 0

    def suggest(self, trial_id: str) -> Any:
        try:
            self.handle_events()
            self._check()
            assignment = self._coordinator.assign()
        except BaseException as error:
            raise _LeaveTuneError from error
        if assignment is None:
            return None if self._coordinator.active else Searcher.FINISHED
        self._assignments[trial_id] = assignment
        return {"leg": assignment.leg, "cpus": assignment.share.cpus, "gpus": assignment.share.gpus}

    def handle_events(self) -> None:
        while self._queue.events:
            trial_id, event = self._queue.events.popleft()
            if not (assignment := self._assignments.get(trial_id)):
                continue
            if isinstance(event, str):
                self.legs_ended += 1
                self._coordinator.release(self._assignments.pop(trial_id), event)
            else:
                assignment.ended |= event["ended"]
                # Popped, because Tune keeps each trial's last result in memory.
                for progress in event.pop("progress"):
                    self._coordinator.record_progress(assignment, progress)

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


def run_legs(coordinator: Coordinator, scratch: Path, check: Callable[[], None]) -> None:
    """Run legs until there are none. `check` is called often, and may raise to stop."""
    restarts = 0
    while True:
        queue = _EventQueue()
        searcher = _LegSearcher(coordinator, queue, check)
        try:
            tune.run(
                tune.with_resources(LegTrainable, _resources),
                name=scratch.name,
                storage_path=str(scratch.parent),
                search_alg=searcher,
                scheduler=_NewestFirst(),
                callbacks=[queue],
                num_samples=-1,
                reuse_actors=True,
                trial_dirname_creator=lambda trial: "leg",
                raise_on_failed_trial=False,
                verbose=0,
            )
            return
        except _LeaveTuneError as carrier:
            raise (carrier.__cause__ or carrier) from None
        except Exception as error:
            # Tune's controller can crash when an actor dies at the wrong moment. All state is in
            # the record, so a new controller can carry on.
            check()
            searcher.handle_events()
            coordinator.recover_from_crash(error)
            restarts = 1 if searcher.legs_ended else restarts + 1
            if restarts >= _MOST_RESTARTS:
                raise RunError(
                    f"Ray Tune keeps failing: {error}\nRun the same command to resume."
                ) from error
        finally:
            shutil.rmtree(scratch, ignore_errors=True)


def _resources(config: dict[str, Any]) -> tune.PlacementGroupFactory:
    return tune.PlacementGroupFactory([{"CPU": config["cpus"], "GPU": config["gpus"]}])
