"""How many CPUs and GPUs each trial gets, and how many trials run at once."""

import math
import time
from collections.abc import Iterable
from concurrent.futures import Future
from dataclasses import replace

import ray

from trocar.errors import RunError
from trocar.execution.local import cores_per_trial
from trocar.execution.ray import cluster, internals
from trocar.execution.ray.background import in_background
from trocar.execution.ray.cluster import Node, Share
from trocar.storage.home import Home
from trocar.store.trial import Trial
from trocar_spaces import Space
from trocar_trainables import InputError

_MOST_PER_GPU = 4
_HEADROOM = 1.3
"""A trial on a shared GPU is given this many times its measured peak of memory."""
_SILENCE_SECONDS = 30
"""A head that has not answered for this long is given up, before Ray aborts the driver at 60 s."""


def packed_share(peak: float) -> float:
    """The share of a GPU for a trial whose memory peaks at this part of one."""
    trials = min(_MOST_PER_GPU, max(1, int(1 / (peak * _HEADROOM))))
    return math.floor(100 / trials) / 100


class Allocation:
    """Shares the connected cluster out among a sweep's trials.

    Raises:
        InputError: No node can hold a trial, or a node cannot see the home, the data or the code.
    """

    def __init__(self, space: Space, home: Home) -> None:
        self._space, self._home, self._asked = space, home, space.resources
        self._nodes, self._seen = cluster.live_nodes(), time.monotonic()
        self._here = ray.get_runtime_context().get_node_id()
        self._asking, self._silence = in_background(cluster.live_nodes), 0.0
        self._checks: dict[str, Future[None]] = {}
        self._autoscales = internals.has_autoscaler()
        self._raised: dict[int, float] = {}
        gpus = self._asked.gpus
        if gpus is None:
            present = any(node.size.gpus for node in self._nodes)
            gpus = float(present or (self._autoscales and cluster.could_launch(Share(1, 1))))
        self.base = self._with_cpus(gpus)
        """What a trial gets until GPU memory has been measured."""
        if not (self.hosts() or (self._autoscales and cluster.could_launch(self.base))):
            sizes = ", ".join(sorted({str(node.size) for node in self._nodes}))
            more = ", and the autoscaler can add none that does" if self._autoscales else ""
            raise InputError(
                f"resources: a trial needs {self.base}, which no node has (they have {sizes})"
                f"{more}. Lower resources.cpus or resources.gpus, or leave them out."
            )
        cluster.check_nodes(self.hosts(), space, home)

    def watch(self) -> None:
        """Notice nodes that come and go, and check those that join. It never waits for Ray.

        Raises:
            InputError: A node that has joined cannot run trials.
            RunError: The driver has lost the cluster.
        """
        for node_id, check in list(self._checks.items()):
            if check.done():
                self._checks.pop(node_id).result()
        if (passed := time.monotonic() - self._seen) < 0.5:
            return
        # A long gap does not count, since the driver itself may have been suspended.
        self._seen, self._silence = time.monotonic(), self._silence + min(passed, 2)
        if self._asking.done():
            answer, self._asking = self._asking, in_background(cluster.live_nodes)
            if not answer.exception():
                known, self._nodes, self._silence = self._nodes, answer.result(), 0
                for node in set(self.hosts()) - set(known):
                    check = in_background(cluster.check_nodes, [node], self._space, self._home)
                    self._checks[node.id] = check
        if self._silence > _SILENCE_SECONDS or not self.is_checked(self._here):
            raise RunError("The Ray cluster is gone. Once it is back, the same command resumes.")

    def is_checked(self, node_id: str) -> bool:
        """Whether a node is alive, and may be given legs."""
        return node_id not in self._checks and any(node.id == node_id for node in self._nodes)

    def describe(self) -> str:
        if not self.hosts():
            return f"{self.base} for each trial, once the autoscaler has added a node"
        return f"{self.at_once()} at a time, with {self.base} each"

    def at_once(self) -> int:
        """How many trials run at once on the present nodes, before GPUs are packed."""
        return min(self.slots(), self._asked.concurrency or self.slots())

    def hosts(self) -> list[Node]:
        """The nodes that can hold a trial."""
        return [node for node in self._nodes if self.base.fits_in(node.size)]

    def share(self, trial: Trial, others: Iterable[Trial]) -> Share:
        """What a trial gets for its next leg, given the GPU memory that it or others have used."""
        gpus = self.base.gpus
        if gpus and self._asked.gpus is None and not self._space.exclusive_metrics:
            # Configurations differ, so one that has not run yet is given room for the largest.
            measured = [other.gpu_memory for other in others if other.gpu_memory]
            if peak := trial.gpu_memory or (max(measured) if len(measured) >= 3 else 0):
                gpus = packed_share(peak)
        return self._with_cpus(max(gpus, self._raised.get(trial.number, 0)))

    def enlarge(self, trial: Trial, had: Share) -> bool:
        """Double a trial's part of a shared GPU. Returns False if it was not sharing one."""
        if not 0 < had.gpus < 1:
            return False
        self._raised[trial.number] = 0.5 if had.gpus <= 0.25 else 1
        return True

    def slots(self, share: Share | None = None) -> int:
        """How many trials with this share the present nodes hold."""
        return sum((share or self.base).fits_in(node.size) for node in self._nodes)

    def has_room(self, active: Iterable[Share]) -> bool:
        """Whether to assign another leg beside those that have these shares.

        An autoscaling cluster is given more than it can hold, as waiting legs make it add nodes.
        """
        active = list(active)
        if len(active) >= (self._asked.concurrency or math.inf):
            return False
        load = sum(1 / (self.slots(share) or 1) for share in active)
        return load < (1.5 if self._autoscales else 1) - 1e-6

    def _with_cpus(self, gpus: float) -> Share:
        share = Share(self._asked.cpus or 1, gpus)
        sizes = [node.size for node in self._nodes if node.size.cpus and node.size.gpus >= gpus]
        if self._asked.cpus or not sizes:
            return share
        if not gpus:
            return replace(share, cpus=cores_per_trial(min(size.cpus for size in sizes)))
        fair = min(size.cpus * gpus / size.gpus for size in sizes)
        return replace(share, cpus=min(8, int(fair)) or math.floor(fair * 100) / 100)
