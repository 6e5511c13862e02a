"""The Ray Tune trainable. Each Tune trial runs one leg, and its actor is reused for the next."""

import functools
import gc
import os
import queue
import sys
import threading
import traceback
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import ray
from ray import tune

from trocar_trainables.runtime.isolation import ForkedLeg, ForkServer
from trocar_trainables.runtime.leg import Leg, Progress
from trocar_trainables.runtime.worker import uses_cuda

USER_HOME = "TROCAR_USER_HOME"
"""The variable that holds the user's `HOME` when Ray's daemons have been given a private one."""
JOB_FOLDER = "TROCAR_JOB_FOLDER"
"""The variable that leads from a worker's first working folder to its node's copy of a script."""

_fork_server = functools.cache(ForkServer)


class LegTrainable(tune.Trainable):
    """Runs or follows the leg in a thread, so that training never waits for the driver."""

    def setup(self, config: dict[str, Any]) -> None:
        if USER_HOME in os.environ:
            os.environ["HOME"] = os.environ[USER_HOME]
        if folder := os.environ.pop(JOB_FOLDER, ""):
            os.chdir(folder)
        self._reports: queue.SimpleQueue[Progress | None] = queue.SimpleQueue()
        self._answers: queue.SimpleQueue[int] = queue.SimpleQueue()
        self._failed = self._unusable = self._waits = False
        self._forked: ForkedLeg | None = None
        device = "cuda" if config["gpus"] else "cpu"
        self._unstarted = [functools.partial(self._run, config["leg"], device)]

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        self.setup(new_config)
        return True

    def step(self) -> dict[str, Any]:
        if self._unusable:
            raise RuntimeError("This worker is not reused, because a CUDA error may be permanent.")
        # Not in `setup`: until now, Tune may give the leg to a freed actor and kill this one.
        if self._unstarted:
            _training_thread().put(self._unstarted.pop())
        reports = []
        # Returning every second or so lets the driver stop this actor promptly. An actor takes one
        # call at a time, so `answer` has to wait for this one.
        with suppress(queue.Empty):
            reports.append(self._reports.get(timeout=0.002 if self._waits else 1))
            while reports[-1] is not None and len(reports) < 100:
                reports.append(self._reports.get(timeout=0.005))
        progress = [item for item in reports if item]
        self._failed |= any(item.failure and item.failure.kind == "error" for item in progress)
        asks = any(item.waits for item in progress)
        self._waits |= asks
        ended = None in reports
        self._unusable = ended and self._failed and uses_cuda()
        return {
            "progress": progress,
            "actor": ray.get_runtime_context().current_actor if asks else None,
            "ended": ended,
            "death": self._forked.death if ended and self._forked else None,
            "done": ended and not self._unusable,
        }

    def answer(self, until: int) -> None:
        """The driver's answer to a trial that waits."""
        self._waits = False
        self._answers.put(until)

    def cleanup(self) -> None:
        if self._forked:
            self._forked.stop()
            self._forked.wait()

    def _report(self, progress: Progress) -> int:
        self._reports.put(progress)
        return self._answers.get() if progress.waits else 0

    def _run(self, leg: Leg, device: str) -> None:
        try:
            if leg.libraries is None:
                leg.run_in_worker(device, self._report)
            else:
                self._forked = _fork_server().start(leg, device)
                while self._forked.pass_on(self._report):
                    pass
            if uses_cuda():
                gc.collect()
                sys.modules["torch"].cuda.empty_cache()
        finally:
            self._reports.put(None)


@functools.cache
def _training_thread() -> queue.SimpleQueue[Callable[[], None]]:
    """The queue of the one thread that runs all of a worker's legs.

    PyTorch keeps cuDNN's choice of algorithms for each thread, so a new one would tune them again.
    """
    legs: queue.SimpleQueue[Callable[[], None]] = queue.SimpleQueue()

    def serve() -> None:
        while True:
            try:
                legs.get()()
            except BaseException:
                traceback.print_exc()
            # This setting is the thread's too, and a leg that failed may have left it off.
            if torch := sys.modules.get("torch"):
                torch.set_grad_enabled(True)

    # Not an executor's thread, which would keep a stopped worker alive until its leg ended.
    threading.Thread(target=serve, daemon=True).start()
    return legs
