"""The executor of sweeps on Ray: it hands each leg to the first free worker of the right size."""

import math
import time
from collections import Counter
from concurrent.futures import Future
from contextlib import closing
from dataclasses import dataclass

from trocar.errors import RunError
from trocar.execution.coordinator import Listener
from trocar.execution.executor import Scheduler
from trocar.execution.ray.allocation import Allocation
from trocar.execution.ray.background import in_background
from trocar.execution.ray.cluster import Share
from trocar.execution.ray.pool import LOG_SECONDS, News, Pool, Worker, fetch_logs
from trocar.storage.sweep import SweepStore
from trocar.store.trial import Trial
from trocar_trainables.runtime.leg import Leg, Progress
from trocar_trainables.runtime.tune import Ended

_IDLE_SECONDS = 5
"""A worker that no leg has needed for this long is given back to the cluster."""
_START_SECONDS = 120
"""How long a leg's process may take to start and import its libraries."""
_REST_SECONDS = 10
"""A worker that cannot reach the home gets no leg for this long, so that others get the trial."""
_OVERTAKING_SECONDS = 30
"""After this long, workers of other shares are given back to make room for a waiting leg."""
_SAVING_SHARE = 0.02
"""The next leg waits this part of a leg's time for its checkpoint, and so for its result."""
_MOST_RESTARTS = 5
"""The sweep stops once Tune's controller has crashed this often with no leg ending in between."""


@dataclass(frozen=True)
class TuneExecutor:
    """Runs legs on the connected cluster, as many at once as `allocation` has room for."""

    allocation: Allocation
    trials: list[Trial]
    """The record's own list, from which each leg's share of a GPU follows."""
    store: SweepStore
    listener: Listener

    def run(self, scheduler: Scheduler) -> None:
        with closing(Pool()) as pool:
            _Dispatcher(self, scheduler, pool).run()


@dataclass
class _Assigned:
    """A leg that the scheduler has given out."""

    number: int
    leg: Leg
    share: Share
    since: float
    """When it began to wait, began to run, or died."""
    worker: Worker | None = None
    has_begun: bool = False
    makes_way_at: float = math.inf
    """From then on it only saves, and its worker may begin another leg."""
    death: str | None = None
    logs: Future[None] | None = None
    """After its death, it is released once these have been sent from its node."""


class _Dispatcher:
    """The driver's loop. It never waits for Ray, so nothing on the cluster can hold it up."""

    def __init__(self, executor: TuneExecutor, scheduler: Scheduler, pool: Pool) -> None:
        self._executor, self._allocation = executor, executor.allocation
        self._scheduler, self._pool = scheduler, pool
        self._legs: dict[int, _Assigned] = {}
        self._restarts = 0

    def run(self) -> None:
        while True:
            now = time.monotonic()
            due = [each.makes_way_at - now for each in self._legs.values()]
            news = self._pool.news(min([0.1, *(seconds for seconds in due if seconds > 0)]))
            self._tick()
            for worker, events in news:
                self._handle(worker, events)
            # Tune imports libraries as it starts, which the planner must not do at the same time.
            if self._pool.is_ready:
                if not (self._ask() or self._legs):
                    return
                self._hand_out()

    def _tick(self) -> None:
        for each in list(self._legs.values()):
            seconds = time.monotonic() - each.since
            if each.logs and (each.logs.done() or seconds > LOG_SECONDS):
                self._scheduler.release(self._legs.pop(each.number).number, each.death)
            elif not each.worker or (not each.has_begun and seconds < _START_SECONDS):
                # Its timeout is not for the time that it waits, so this stands in for its pulse.
                self._scheduler.hear(each.number, Progress())
        for each in [self._legs[number] for number in self._scheduler.tick()]:
            if worker := each.worker:
                self._end(each, "it gave no sign of life")
                self._remove(worker)
        had_hosts = self._allocation.hosts()
        self._allocation.watch()
        if had_hosts and not self._allocation.hosts():
            self._executor.listener.tell("No node that can hold a trial is left. Waiting for one.")
        # Tune's controller can crash when an actor dies at the wrong moment.
        if self._pool.controller.done() and (error := self._pool.controller.exception()):
            self._executor.store.home.disks.require_room(error)
            self._executor.listener.log(
                "Ray Tune's controller crashed. A new one carries on.", error
            )
            self._restarts += 1
            if self._restarts >= _MOST_RESTARTS:
                raise RunError(
                    f"Ray Tune keeps failing: {error}\nRun the same command to resume."
                ) from error
            self._pool.start()

    def _handle(self, worker: Worker, news: News) -> None:
        if isinstance(news, str):
            if worker in self._pool.workers:
                self._remove(worker, news)
            return
        for number, event in news:
            if not (each := self._legs.get(number)) or each.worker is not worker:
                continue
            each.has_begun = True
            if isinstance(event, Ended):
                self._restarts = 0
                self._end(each, event.death)
                if event.spoils_worker:
                    self._remove(worker)
            elif (answer := self._pass_on(each, worker, event)) or event.waits:
                self._pool.call(worker, "answer", answer)

    def _pass_on(self, each: _Assigned, worker: Worker, progress: Progress) -> int:
        kind, now = progress.failure and progress.failure.kind, time.monotonic()
        trials = self._executor.trials
        # A trial that outgrows its part of a shared GPU has not failed. It gets a larger one.
        if kind == "gpu_memory" and self._allocation.enlarge(trials[each.number], each.share):
            share = self._allocation.share(trials[each.number], trials)
            self._executor.listener.tell(
                f"trial {each.number} ran out of GPU memory; retrying with {share}"
            )
            return 0
        if kind == "home":
            worker.rests_until = now + _REST_SECONDS
        # With one trial at a time, each decision knows all earlier results, and so is repeatable.
        if progress.is_saving and each.leg.libraries is not None and self._allocation.at_once() > 1:
            each.makes_way_at = now + _SAVING_SHARE * (now - each.since)
        return self._scheduler.hear(each.number, progress)

    def _end(self, each: _Assigned, death: str | None) -> None:
        worker, each.worker = each.worker, None
        if worker and death is not None and each.leg.logs.trial.is_remote:
            each.death, each.since = death, time.monotonic()
            each.logs = in_background(fetch_logs, each.leg.logs, worker.node)
        else:
            self._scheduler.release(self._legs.pop(each.number).number, death)

    def _remove(self, worker: Worker, death: str | None = None) -> None:
        self._pool.remove(worker)
        legs = [each for each in self._legs.values() if each.worker is worker]
        if death is not None and not worker.actor:
            # It counts against a trial, or workers that cannot start would be tried for ever.
            legs = [each for each in self._waiting() if each.share == worker.share][:1]
        for each in legs:
            self._end(each, death)

    def _waiting(self) -> list[_Assigned]:
        return [each for each in self._legs.values() if not (each.worker or each.logs)]

    def _busy(self) -> set[Worker]:
        """The workers that rest, train a leg, or are still saving two."""
        now = time.monotonic()
        loads = Counter({each: 2 for each in self._pool.workers if each.rests_until > now})
        for each in self._legs.values():
            if each.worker:
                loads[each.worker] += 1 if each.makes_way_at <= now else 2
        return {worker for worker, load in loads.items() if load > 1}

    def _ask(self) -> bool:
        """Take as many legs as there is room for. Returns whether the scheduler may have more.

        Those that find no free worker tell how many to start, and of which shares.
        """
        shares = [each.share for each in self._busy()] + [each.share for each in self._waiting()]
        while self._allocation.has_room(shares):
            if not (offered := self._scheduler.next_leg()):
                return False
            (number, leg), trials = offered, self._executor.trials
            shares.append(self._allocation.share(trials[number], trials))
            self._legs[number] = _Assigned(number, leg, shares[-1], time.monotonic())
        return True

    def _hand_out(self) -> None:
        """No leg belongs to a worker that is starting, so none waits for a slow one."""
        now, waiting, busy = time.monotonic(), self._waiting(), self._busy()
        if waiting and now - waiting[0].since > _OVERTAKING_SECONDS:
            waiting = [each for each in waiting if each.share == waiting[0].share]
        spare = [each for each in self._pool.workers if each not in busy]
        # Those that are up go first, and of them the last used, so that the others fall idle.
        spare.sort(key=lambda each: (not self._allocation.is_checked(each.node), -each.needed_at))
        for each in waiting:
            if not (worker := next((one for one in spare if one.share == each.share), None)):
                self._pool.workers.append(Worker(each.share, now))
                continue
            spare.remove(worker)
            worker.needed_at = now
            if worker.actor and self._allocation.is_checked(worker.node):
                each.worker, each.since = worker, now
                self._pool.call(worker, "start", each.number, each.leg)
        in_use = busy | {each.worker for each in self._legs.values()}
        lacking = {each.share for each in waiting if not each.worker}
        for worker in list(self._pool.workers):
            is_in_the_way = worker in spare and lacking and worker.share not in lacking
            if worker in in_use:
                worker.needed_at = now
            elif is_in_the_way or now - worker.needed_at > _IDLE_SECONDS:
                self._pool.remove(worker)
