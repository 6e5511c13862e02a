"""Running a kernel on a cluster's GPUs, so that a broken node is named before a sweep."""

import sys
from collections import defaultdict
from typing import Literal

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from trocar.execution.ray.cluster import Node
from trocar_spaces import Space
from trocar_trainables import InputError
from trocar_trainables.pipeline import find_pipeline
from trocar_trainables.user_code.imports import add_code
from trocar_trainables.wording import counted, some

_SECONDS = 90
"""Enough to import PyTorch from a network file system."""

Outcome = tuple[Literal["works", "note", "fault"], str]


def check_gpus(nodes: list[Node], space: Space) -> tuple[list[str], list[str]]:
    """Try one GPU of each node. Returns lines to show, and faults. Equal nodes share a line."""
    # Asking for a sliver of a GPU gives the task what a trial would see, and a process of its own.
    probe = ray.remote(num_cpus=0, num_gpus=0.01, max_retries=0)(_probe)
    tasks = {
        node: probe.options(
            scheduling_strategy=NodeAffinitySchedulingStrategy(node.id, soft=False)
        ).remote("" if space.metrics else space.pipeline, space.code)
        for node in nodes
    }
    ray.wait(list(tasks.values()), num_returns=len(tasks), timeout=_SECONDS)
    alike: dict[Outcome, list[str]] = defaultdict(list)
    for node, task in tasks.items():
        alike[_outcome(task)].append(node.name)
    lines, faults = [], []
    for (kind, text), names in alike.items():
        where = some(names, 3)
        if kind == "works":
            lines.append(f"GPUs: {text} ran a kernel on {counted(len(names), 'node')}.")
        elif kind == "note":
            lines.append(f"Note: the GPU of {where}: {text}")
        else:
            faults.append(f"the GPU of {where}: {text}")
    return lines, faults


def _outcome(task: "ray.ObjectRef[Outcome]") -> Outcome:
    try:
        return ray.get(task, timeout=0.1)
    except ray.exceptions.GetTimeoutError:
        ray.cancel(task, force=True)
        return "note", f"not tried, as it was busy or gave no answer in {_SECONDS} s."
    except ray.exceptions.RayTaskError as error:
        return "fault", f"it could not be tried: {error.cause}"
    except ray.exceptions.WorkerCrashedError:
        return "fault", "the process that tried it crashed. Check the driver with `nvidia-smi`."
    except ray.exceptions.RayError:
        return "note", "not tried, as its node was lost."


def _probe(pipeline: str, code: list[str]) -> Outcome:
    """Runs on a node. For a script, `pipeline` is empty."""
    add_code(code)
    if pipeline:
        find_pipeline(pipeline)
    # A pipeline on another framework may well run on a card that PyTorch cannot use.
    needs_torch = "torch" in sys.modules
    from trocar_trainables.runtime.gpu_probe import probe_gpu

    try:
        return "works", probe_gpu()
    except InputError as error:
        return "fault" if needs_torch else "note", str(error)
