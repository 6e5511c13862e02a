"""A sweep's workers. Each is one trial of Ray Tune's, whose loop runs in the background."""

import queue
import tempfile
import time
from concurrent.futures import wait
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import ray
from ray import tune
from ray.tune.experiment import Trial
from ray.tune.schedulers import FIFOScheduler
from ray.tune.search import Searcher
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from trocar.execution.ray.background import in_background
from trocar.execution.ray.cluster import Share
from trocar_trainables.runtime.leg import Progress
from trocar_trainables.runtime.processes import GRACE
from trocar_trainables.runtime.tune import Ended, LegTrainable, send_logs
from trocar_trainables.runtime.worker import Logs

LOG_SECONDS = 5
"""How long a dead leg's trial waits for its logs."""


@dataclass(eq=False)
class Worker:
    share: Share
    needed_at: float
    """When it last had a leg, or a leg waited for it."""
    actor: Any = None
    """None until it is up."""
    node: str = ""
    rests_until: float = 0


News = list[tuple[int, Progress | Ended]] | str
"""A worker's events, each with its trial's number, or else what is known of the worker's death."""


class _ClosedError(Exception):
    """Ends Tune's loop. Tune then stops its trials, and saves nothing."""


class Pool:
    """Keeps a Tune trial going for each of `workers`, until it is closed."""

    def __init__(self) -> None:
        self.workers: list[Worker] = []
        self.inbox: queue.SimpleQueue[tuple[Worker, News]] = queue.SimpleQueue()
        self.is_ready = self.is_closed = False
        self.start()

    def start(self) -> None:
        """Start a controller. Its future is done only once it has crashed, or been closed."""
        self.controller = in_background(self._run_tune)

    def news(self, seconds: float) -> list[tuple[Worker, News]]:
        """All that has arrived, after waiting up to this long for any."""
        try:
            first = self.inbox.get(timeout=seconds)
        except queue.Empty:
            return []
        return [first, *(self.inbox.get() for _ in range(self.inbox.qsize()))]

    def call(self, worker: Worker, method: str, *arguments: Any) -> None:
        in_background(getattr(worker.actor, method).remote, *arguments)

    def remove(self, worker: Worker) -> None:
        self.workers.remove(worker)
        if worker.actor:
            in_background(ray.kill, worker.actor)

    def close(self) -> None:
        """Give scripts their time to clean up, which is all that a frozen worker can cost."""
        self.is_closed = True
        wait([self.controller], GRACE + 0.5)
        for worker in list(self.workers):
            self.remove(worker)

    def listen(self, worker: Worker) -> None:
        news: News = []
        try:
            while True:
                self.inbox.put((worker, news))
                news = ray.get(worker.actor.events.remote())
        except Exception as error:
            self.inbox.put((worker, str(error)))

    def _run_tune(self) -> None:
        trials: dict[str, Worker] = {}
        # Only the driver writes here, so the nodes need not share it.
        with tempfile.TemporaryDirectory(prefix="trocar") as scratch, suppress(_ClosedError):
            tune.run(
                tune.with_resources(LegTrainable, _resources),
                name="workers",
                storage_path=scratch,
                search_alg=_Starter(self, trials),
                scheduler=_Keeper(self, trials),
                num_samples=-1,
                trial_dirname_creator=lambda trial: "worker",
                verbose=0,
            )


class _Starter(Searcher):
    """Gives Tune a trial for each new worker. `trials` holds the workers by their trials' ids."""

    def __init__(self, pool: Pool, trials: dict[str, Worker]) -> None:
        super().__init__()
        self._pool, self._trials = pool, trials

    def suggest(self, trial_id: str) -> dict[str, Any] | None:
        self._pool.is_ready = True
        while not self._pool.is_closed:
            known = set(self._trials.values())
            for worker in list(self._pool.workers):
                if not (worker in known or worker.actor):
                    self._trials[trial_id] = worker
                    return {"cpus": worker.share.cpus, "gpus": worker.share.gpus}
            # With no worker starting, Tune has nothing to wait for, and its loop would spin.
            time.sleep(0.05 * all(worker.actor for worker in known))
            # With no trial at all, it would sleep for a second before it asked again.
            if known:
                return None
        raise _ClosedError

    def on_trial_complete(self, trial_id: str, result: Any = None, error: bool = False) -> None:
        """Nothing to do: `_Keeper` hears of it too."""

    def save(self, checkpoint_path: str) -> None:
        """Nothing to save: all state is in the sweep's record."""


class _Keeper(FIFOScheduler):
    """Hands each worker over once it is up, and stops the trials of those that were removed."""

    def __init__(self, pool: Pool, trials: dict[str, Worker]) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._pool, self._trials = pool, trials

    def on_trial_result(self, tune_controller: Any, trial: Trial, result: dict[str, Any]) -> str:
        worker = self._trials[trial.trial_id]
        worker.node, worker.actor = result["node"], result["actor"]
        in_background(self._pool.listen, worker)
        return self.NOOP

    def on_trial_error(self, tune_controller: Any, trial: Trial) -> None:
        self._pool.inbox.put((self._trials[trial.trial_id], str(trial.get_pickled_error() or "")))

    def choose_trial_to_run(self, tune_controller: Any) -> None:
        """Called at each turn of Tune's loop. Tune starts waiting trials without being told."""
        wanted = set(self._pool.workers)
        for trial in list(tune_controller.get_live_trials()):
            if trial.trial_id in self._trials and self._trials[trial.trial_id] not in wanted:
                tune_controller.stop_trial(trial)
                del self._trials[trial.trial_id]


def fetch_logs(logs: Logs, node: str) -> None:
    """Have a dead leg's node send its logs to the home. Raises an error if the node is gone."""
    there = NodeAffinitySchedulingStrategy(node, soft=False)
    task = ray.remote(num_cpus=0, max_retries=0)(send_logs).options(scheduling_strategy=there)
    ray.get(task.remote(logs), timeout=LOG_SECONDS)


def _resources(config: dict[str, Any]) -> tune.PlacementGroupFactory:
    return tune.PlacementGroupFactory([{"CPU": config["cpus"], "GPU": config["gpus"]}])
