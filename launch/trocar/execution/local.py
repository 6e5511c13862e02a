"""Sweeping a command or a function on this machine's cores, without the seconds that Ray takes."""

import math
import os
import sys
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from multiprocessing.connection import wait
from typing import Any

import joblib

from trocar.environment import may_have_gpu
from trocar.execution.executor import Scheduler
from trocar_spaces import Space
from trocar_trainables import InputError
from trocar_trainables.runtime.isolation import ForkedLeg, ForkServer
from trocar_trainables.runtime.leg import Leg


def needs_ray(space: Space) -> bool:
    return not (space.metrics and has_only_these_cores(space))


def has_only_these_cores(space: Space) -> bool:
    """Whether there is no cluster to use, and no GPU to share out."""
    ray = sys.modules.get("ray")
    has_cluster = os.environ.get("RAY_ADDRESS") or (ray and ray.is_initialized())
    return not (has_cluster or _gpus(space))


def _gpus(space: Space) -> int:
    asked = space.resources.gpus
    return int(may_have_gpu()) if asked is None else math.ceil(asked)


def cores_per_trial(cores: float) -> int:
    """Without GPUs, several narrow trials get more done than one wide one."""
    return min(8, int(cores / 4)) or 1


@dataclass(frozen=True)
class LocalExecutor:
    """Runs `slots` legs at once, each in a process of its own with `cpus` threads."""

    slots: int
    cpus: float
    gpus: int = 0
    """For a leg that runs alone."""

    @staticmethod
    def sharing(space: Space) -> "LocalExecutor":
        """Share the cores out as a space asks. Raises `InputError` if they are too few."""
        cores, asked = joblib.cpu_count(), space.resources
        cpus = asked.cpus or cores_per_trial(cores)
        if not (slots := int(cores / cpus + 1e-6)):
            raise InputError(
                f"resources: a trial needs {cpus:g} CPU, and this machine has {cores}. Lower "
                "resources.cpus, or leave it out."
            )
        return LocalExecutor(min(slots, asked.concurrency or slots), cpus)

    @staticmethod
    def alone(space: Space) -> "LocalExecutor":
        """For one leg, which has the machine to itself."""
        return LocalExecutor(1, joblib.cpu_count(), _gpus(space))

    @property
    def device(self) -> str:
        return "cuda" if self.gpus else "cpu"

    def describe(self) -> str:
        return f"{self.slots} at a time, with {self.cpus:g} CPU each"

    def run(self, scheduler: Scheduler) -> None:
        running: dict[Any, tuple[int, Leg]] = {}
        defaults = {
            "OMP_NUM_THREADS": str(int(self.cpus) or 1),
            "CUDA_VISIBLE_DEVICES": ",".join(map(str, range(self.gpus))),
        }

        def release(forked: ForkedLeg, death: str | None) -> None:
            number, leg = running.pop(forked)
            if death is not None:
                leg.logs.send()
            scheduler.release(number, death)

        with closing(ForkServer(defaults)) as server:
            try:
                while True:
                    overdue = scheduler.tick()
                    for hung in [leg for leg in running if running[leg][0] in overdue]:
                        hung.stop(at_once=True)
                        release(hung, "it gave no sign of life")
                    while len(running) < self.slots and (offered := scheduler.next_leg()):
                        running[server.start(offered[1], self.device)] = offered
                    if not running:
                        return
                    ready: list[Any] = wait(list(running), 0.25)
                    for leg in ready:
                        if not leg.pass_on(partial(scheduler.hear, running[leg][0])):
                            release(leg, leg.death)
            finally:
                for step in (ForkedLeg.stop, ForkedLeg.wait):
                    for leg in running:
                        step(leg)
