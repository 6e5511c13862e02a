"""A Ray cluster's nodes: their resources, and checks that they can run a sweep's trials."""

import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from trocar.execution.ray import internals
from trocar.storage.home import Home
from trocar_spaces import Space
from trocar_spaces.paths import data_paths
from trocar_trainables import InputError
from trocar_trainables.pipeline import find_pipeline, pipeline_module
from trocar_trainables.runtime.tune import restore_home
from trocar_trainables.storage.objects import HeldError, Objects, StoreError
from trocar_trainables.user_code.imports import add_code
from trocar_trainables.user_code.sources import is_trocars


@dataclass(frozen=True)
class Share:
    """An amount of CPUs and GPUs: what one trial gets, or what one node has."""

    cpus: float
    gpus: float = 0

    def __str__(self) -> str:
        return f"{self.cpus:g} CPU" + (f" and {self.gpus:g} GPU" if self.gpus else "")

    def bundle(self) -> dict[str, float]:
        return {"CPU": self.cpus} | ({"GPU": self.gpus} if self.gpus else {})

    def fits_in(self, node: "Share") -> int:
        """How many such shares a node holds. A fraction of a GPU cannot span two GPUs."""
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


def could_launch(share: Share) -> bool:
    """Whether the autoscaler can add a node that holds this share. Asking may start one."""
    request = ray.util.placement_group([share.bundle()])
    try:
        # The autoscaler looks at demand every five seconds.
        deadline = time.monotonic() + 16
        while time.monotonic() < deadline and not request.wait(1):
            if share.bundle() in internals.infeasible_bundles():
                return False
        return True
    finally:
        ray.util.remove_placement_group(request)


def check_nodes(nodes: list[Node], space: Space, home: Home) -> None:
    """Make sure that the other nodes see the home, its locks, the data and the user's code."""
    here = ray.get_runtime_context().get_node_id()
    with home.marked() as mark:
        paths = {
            path: f"the data {path}. Mount it there on all nodes."
            for path in data_paths(space)
            if Path(path).exists()
        }
        if space.folder:
            paths[space.folder] = f"the folder {space.folder}. `trocar submit` ships it."
        checks = {
            node: ray.remote(num_cpus=0)(_find_problems)
            .options(scheduling_strategy=NodeAffinitySchedulingStrategy(node.id, soft=False))
            .remote(paths, mark, str(home), "" if space.metrics else space.pipeline, space.code)
            for node in nodes
            if node.id != here
        }
        ray.wait(list(checks.values()), num_returns=len(checks), timeout=120)
        asked = time.monotonic()
        mark.read("mark")
        if time.monotonic() - asked > 1:
            return  # The home was away for this node too, so the others cannot be judged.
    problems = []
    for node, check in checks.items():
        try:
            problems += [f"the node {node.name} {found}" for found in ray.get(check, timeout=1)]
        except ray.exceptions.RayTaskError as error:
            problems.append(f"the node {node.name} cannot run trocar: {error.cause}")
        except ray.exceptions.RayError:
            # A node that has just been lost, or is too busy to answer, is not misconfigured.
            continue
    if problems:
        raise InputError(*problems)


def _find_problems(
    paths: dict[str, str], mark: Objects, home: str, pipeline: str, code: list[str]
) -> list[str]:
    """Runs on a node. `paths` maps each path that it must see to the message for missing it."""
    found = [f"cannot see {what}" for path, what in paths.items() if not Path(path).exists()]
    restore_home()  # It may hold credentials.
    try:
        is_seen = mark.read("mark") is not None
    except StoreError as error:
        return [f"cannot use the home: {error}"]
    if not is_seen:
        remedy = "Give --home a bucket, or a folder that all nodes share."
        remedy = "Give all nodes the same endpoint." if mark.is_remote else remedy
        found.insert(0, f"cannot see the home {home}. {remedy}")
    elif not mark.is_remote:
        with suppress(HeldError), mark.lock("lock", timeout=0):
            found.append(
                "can take a file lock that the driver holds, so two nodes could write one file. "
                "Give --home a bucket, or a file system that shares locks: NFS without `nolock` or "
                "`local_lock`, or Lustre with `flock`."
            )
    # A node that runs this function has trocar's own modules.
    if pipeline and not is_trocars(pipeline_module(pipeline)):
        add_code(code)
        try:
            find_pipeline(pipeline)
        except InputError as error:
            found.append(f"{error} `trocar submit` ships it.")
    return found
