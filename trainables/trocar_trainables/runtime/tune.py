"""The Ray Tune trainable. Each Tune trial is a worker, which runs the legs that it is handed."""

import asyncio
import gc
import os
import queue
import sys
import threading
import traceback
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

import ray
from ray import tune

from trocar_trainables.runtime.collector import collect_less_often
from trocar_trainables.runtime.isolation import ForkedLeg, ForkServer
from trocar_trainables.runtime.leg import Leg, Progress
from trocar_trainables.runtime.worker import Logs, uses_cuda

USER_HOME = "TROCAR_USER_HOME"
"""The variable that holds the user's `HOME` when Ray's daemons have been given a private one."""
JOB_FOLDER = "TROCAR_JOB_FOLDER"
"""The variable that leads from a worker's first working folder to its node's copy of a script."""


@dataclass(frozen=True)
class Ended:
    """A leg's last event."""

    death: str | None = None
    """What became of the leg's own process, if that died."""
    spoils_worker: bool = False
    """It failed after using CUDA, whose errors may last as long as the process."""


class LegTrainable(tune.Trainable):
    """Runs or follows legs in threads, so that training never waits for the driver.

    Its own methods are `async`, so that the driver can call one while `events` waits.
    """

    def setup(self, config: dict[str, Any]) -> None:
        restore_home()
        collect_less_often()
        if folder := os.environ.pop(JOB_FOLDER, ""):
            os.chdir(folder)
        self._device = "cuda" if config["gpus"] else "cpu"
        self._events: asyncio.Queue[tuple[int, Progress | Ended]] = asyncio.Queue()
        self._answers: queue.SimpleQueue[int] = queue.SimpleQueue()
        self._legs: queue.SimpleQueue[Callable[[], None]] = queue.SimpleQueue()
        self._server, self._forked = ForkServer(), set[ForkedLeg]()
        threading.Thread(target=self._train_in_turn, daemon=True).start()

    def step(self) -> dict[str, Any]:
        """Tune calls this once."""
        context = ray.get_runtime_context()
        return {"actor": context.current_actor, "node": context.get_node_id()}

    async def start(self, number: int, leg: Leg) -> None:
        self._loop = asyncio.get_running_loop()
        if leg.libraries is None:
            self._legs.put(partial(self._run_here, number, leg))
        else:
            threading.Thread(target=self._follow, args=(number, leg), daemon=True).start()

    async def events(self) -> list[tuple[int, Progress | Ended]]:
        """Wait for news of the legs. Each event comes with its trial's number."""
        first = await self._events.get()
        return [first, *(self._events.get_nowait() for _ in range(self._events.qsize()))]

    async def answer(self, until: int) -> None:
        """The driver's answer to a trial that waits."""
        self._answers.put(until)

    def cleanup(self) -> None:
        for forked in list(self._forked):
            forked.stop()
            forked.wait()

    def _report(self, number: int, event: Progress | Ended) -> int:
        self._loop.call_soon_threadsafe(self._events.put_nowait, (number, event))
        return self._answers.get() if isinstance(event, Progress) and event.waits else 0

    def _follow(self, number: int, leg: Leg) -> None:
        try:
            self._forked.add(forked := self._server.start(leg, self._device))
            while forked.pass_on(partial(self._report, number)):
                pass
            self._forked.remove(forked)
            self._report(number, Ended(forked.death))
        except Exception:
            self._report(number, Ended(traceback.format_exc()))

    def _run_here(self, number: int, leg: Leg) -> None:
        has_failed = False

        def report(progress: Progress) -> int:
            nonlocal has_failed
            has_failed |= bool(progress.failure and progress.failure.kind == "error")
            return self._report(number, progress)

        try:
            leg.run_in_worker(self._device, report)
            if uses_cuda():
                gc.collect()
                sys.modules["torch"].cuda.empty_cache()
        finally:
            self._report(number, Ended(spoils_worker=has_failed and uses_cuda()))

    def _train_in_turn(self) -> None:
        """One thread runs all legs, as PyTorch keeps cuDNN's choice of algorithms by thread."""
        while True:
            try:
                self._legs.get()()
            except BaseException:
                traceback.print_exc()
            # This setting is the thread's too, and a leg that failed may have left it off.
            if torch := sys.modules.get("torch"):
                torch.set_grad_enabled(True)


def send_logs(logs: Logs) -> None:
    """A task for the node on which a leg has died."""
    restore_home()
    logs.send()


def restore_home() -> None:
    with suppress(KeyError):
        os.environ["HOME"] = os.environ[USER_HOME]
