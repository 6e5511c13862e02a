"""What a Ray cluster has, and what its nodes can see."""

import shutil
import tempfile
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import ray
from filelock import FileLock, Timeout
from ray.core.generated.autoscaler_pb2 import GetClusterStatusReply
from ray.experimental.internal_kv import internal_kv_get_gcs_client
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from trocar.store.home import Home
from trocar_spaces import Space
from trocar_spaces.paths import data_paths
from trocar_trainables import InputError
from trocar_trainables.pipeline import BUILT_IN, find_pipeline
from trocar_trainables.runtime.recipe import add_code


@dataclass(frozen=True)
class Share:
    """What one trial gets, or what one node has."""

    cpus: float
    gpus: float = 0

    def __str__(self) -> str:
        return f"{self.cpus:g} CPU" + (f" and {self.gpus:g} GPU" if self.gpus else "")

    def bundle(self) -> dict[str, float]:
        return {"CPU": self.cpus} | ({"GPU": self.gpus} if self.gpus else {})

    def fits_in(self, node: "Share") -> int:
        """How many times. A fraction cannot span two GPUs."""
        by_cpus = int(node.cpus / self.cpus + 1e-6)
        if not self.gpus:
            return by_cpus
        if self.gpus < 1:
            return min(by_cpus, int(node.gpus) * int(1 / self.gpus + 1e-6))
        return min(by_cpus, int(node.gpus // self.gpus))


@dataclass(frozen=True)
class Node:
    id: str
    name: str
    size: Share


def live_nodes() -> list[Node]:
    return [
        Node(
            node["NodeID"],
            f"{node['NodeManagerHostname']} ({node['NodeManagerAddress']})",
            Share(node["Resources"].get("CPU", 0), node["Resources"].get("GPU", 0)),
        )
        for node in ray.nodes()
        if node["Alive"]
    ]


def _status() -> GetClusterStatusReply:
    return GetClusterStatusReply.FromString(internal_kv_get_gcs_client().get_cluster_status(10))


def autoscales() -> bool:
    """Only nodes that an autoscaler or KubeRay launched have an instance id."""
    return any(node.instance_id for node in _status().cluster_resource_state.node_states)


def could_launch(share: Share) -> bool:
    """Ask the autoscaler for a share, and see whether it calls the request infeasible."""
    request = ray.util.placement_group([share.bundle()])
    try:
        # It looks at demand every five seconds.
        deadline = time.monotonic() + 16
        while time.monotonic() < deadline and not request.wait(1):
            for refused in _status().autoscaling_state.infeasible_gang_resource_requests:
                if any(dict(r.resources_bundle) == share.bundle() for r in refused.requests):
                    return False
        return True
    finally:
        ray.util.remove_placement_group(request)


def check_nodes(nodes: list[Node], space: Space, home: Home) -> None:
    """Make sure that the other nodes see the home, its locks, the data and the user's code."""
    here = ray.get_runtime_context().get_node_id()
    home.create()
    # A new file tells a shared folder from one that merely has the same name.
    with (
        tempfile.TemporaryDirectory(dir=home.root, prefix=".seen-") as scratch,
        FileLock(token := f"{scratch}/lock"),
    ):
        # The nodes may run as another member of the home's group.
        shutil.copymode(home.root, scratch)
        paths = {token: f"the home {home.root}. Give --home a folder that all nodes share."}
        paths |= {
            path: f"the data {path}. Mount it there on all nodes."
            for path in data_paths(space)
            if Path(path).exists()
        }
        checks = {
            node: ray.remote(num_cpus=0)(_look)
            .options(scheduling_strategy=NodeAffinitySchedulingStrategy(node.id, soft=False))
            .remote(paths, token, space.pipeline, space.code)
            for node in nodes
            if node.id != here
        }
        ray.wait(list(checks.values()), num_returns=len(checks), timeout=120)
    problems = []
    for node, check in checks.items():
        try:
            problems += [f"the node {node.name} {found}" for found in ray.get(check, timeout=1)]
        except ray.exceptions.RayTaskError as error:
            problems.append(f"the node {node.name} cannot run trocar: {error.cause}")
        except ray.exceptions.RayError:
            # A node that has just been lost, or is too busy to answer, is not a mistake.
            continue
    if problems:
        raise InputError(*problems)


def _look(paths: dict[str, str], held_lock: str, pipeline: str, code: list[str]) -> list[str]:
    found = [f"cannot see {what}" for path, what in paths.items() if not Path(path).exists()]
    if Path(held_lock).exists():
        with suppress(Timeout), FileLock(held_lock, timeout=0):
            found.append(
                "can take a file lock that the driver holds, so two nodes could write one file. "
                "Give --home a file system that shares locks: NFS without `nolock` or "
                "`local_lock`, or Lustre with `flock`."
            )
    if pipeline not in BUILT_IN:
        add_code(code)
        try:
            find_pipeline(pipeline)
        except InputError as error:
            found.append(f"{error} `trocar submit` ships it.")
    return found
