"""The metric `latency_ms`: from one frame on the device to its labels on the host."""

import copy
import json
import platform
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

from trocar_trainables.pipeline import Context
from trocar_trainables.segmentation.inference.exporting import (
    describe_network,
    one_thread,
)
from trocar_trainables.segmentation.inference.portable import FromFrames
from trocar_trainables.segmentation.inference.predictor import color_card, likeliest
from trocar_trainables.segmentation.models.network import Network
from trocar_trainables.segmentation.params import Head
from trocar_trainables.stages import stage

_ROUNDS = 10
_ROUND_SECONDS = 0.1
"""A round repeats the frame for at least this long, as some CPU clocks tick every 10 ms."""
_ENOUGH_SECONDS = 10
"""A slow network gets fewer rounds, but at least three."""


def shared_latency(network: Network, head: Head, classes: int, context: Context) -> float:
    """The exported network's latency, which all trials with its architecture share."""
    device, architecture = torch.device(context.device), describe_network(network, head, classes)

    def build(folder: Path) -> None:
        milliseconds = measure_latency(network, device, context.heartbeat)
        (folder / "latency.json").write_text(json.dumps(milliseconds))

    key = {
        "format": 1,
        "network": _without_training_choices(architecture.description),
        "code": architecture.code.files,
        "device": _kind_of(device),
    }
    folder = stage(context.cache, "latency", key, build, context.heartbeat)
    return float(json.loads((folder / "latency.json").read_bytes()))


@torch.no_grad()
def measure_latency(network: Network, device: torch.device, heartbeat: Callable[[], None]) -> float:
    """Milliseconds in fp32, in the fastest round.

    On a CPU this is one thread's CPU time, which does not run while other processes have the core.
    """
    model = FromFrames(copy.deepcopy(network))
    frame = torch.from_numpy(color_card(network.size))[None].to(device)
    clock = time.thread_time if device.type == "cpu" else time.perf_counter
    rounds: list[float] = []
    with one_thread():
        began = clock()
        while len(rounds) < (_ROUNDS if clock() - began < _ENOUGH_SECONDS else 3):
            heartbeat()
            start, frames = clock(), 0
            while not frames or clock() - start < _ROUND_SECONDS:
                likeliest(model(frame)).cpu()
                frames += 1
            rounds.append((clock() - start) / frames)
    return 1000 * min(rounds)


def _without_training_choices(description: dict[str, Any]) -> dict[str, Any]:
    """Without the settings that change nothing at inference, such as the weights' tag."""
    plain = copy.deepcopy(description)
    plain["backbone"]["name"] = plain["backbone"]["name"].partition(".")[0]
    plain["head"]["options"].pop("auxiliary_weight", None)
    for options in (plain["head"]["options"], plain["neck"] or {}):
        options.pop("dropout", None)
    return plain


def _kind_of(device: torch.device) -> str:
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    models = (line for line in lines if line.startswith(("model name", "CPU part")))
    return f"{device.type} {platform.machine()} {next(models, '')}"
