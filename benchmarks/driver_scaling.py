"""The driver's cost per epoch as a sweep grows, and how busy it keeps workers with short epochs.

Run from the repository's root as `python -m benchmarks.driver_scaling`. With numbers of workers as
arguments, it measures only how busy those are.
"""

import json
import os
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path
from unittest import mock

import ray

import trocar
from tests.harness import Lab
from trocar.console.progress import Display
from trocar.execution.ray.connection import connect

EPOCH_SECONDS = 0.5


def measure(lab: Lab, trials: int) -> dict[str, object]:
    lab.define(trials, epochs=9, resources={"cpus": 1})
    # Creating MLflow's tables is start-up too, and would last the whole of the short run.
    lab.mlflow()
    # The driver's loop is this thread. Start-up is left out, since it would flatter the long run.
    marks: list[tuple[float, float]] = []

    def mark(*_: object) -> None:
        marks.append((time.monotonic(), time.thread_time()))

    with mock.patch.object(Display, "epoch", mark):
        trocar.sweep(lab.file, home=lab.home, quiet=True)
    wall, processor = (
        (last - first) / (len(marks) - 1) for first, last in zip(marks[0], marks[-1], strict=True)
    )
    started = time.monotonic()
    lab.run("status", "toy", "--json")
    return {
        "epochs": len(marks),
        "wall_ms_per_epoch": round(1000 * wall, 2),
        "driver_cpu_ms_per_epoch": round(1000 * processor, 2),
        "status_seconds": round(time.monotonic() - started, 2),
        "epochs_by_worker": sorted(Counter(line["worker"] for line in lab.trained()).values()),
    }


def worker_use(lab: Lab, workers: int) -> dict[str, object]:
    """Time inside epochs / (workers x wall time), with a user's class whose epochs sleep.

    The steady state lasts from the last worker's first epoch to the last trial's first epoch.
    """
    lab.define(
        trials=50 * workers,
        epochs=9,
        params={"x": {"uniform": [0, 1]}, "sleep": EPOCH_SECONDS},
        resources={"cpus": ray.cluster_resources()["CPU"] / workers, "gpus": 0},
    )
    lab.mlflow()
    trocar.sweep(lab.file, home=lab.home, quiet=True)
    lines = lab.trained()
    start = max({line["worker"]: line["time"] for line in reversed(lines)}.values())
    end = max(line["time"] for line in lines if line["epoch"] == 1)

    def share(spans: list[tuple[float, float]]) -> float:
        inside = sum(max(0, min(at + seconds, end) - max(at, start)) for at, seconds in spans)
        return round(inside / (workers * (end - start)), 3)

    epochs = [epoch for trial in lab.record().trials for epoch in trial.history]
    return {
        "worker_use": share([(epoch.ended - epoch.seconds, epoch.seconds) for epoch in epochs]),
        # On a busy machine, an epoch also waits for a core. This counts that as lost.
        "asleep_in_epochs": share([(line["time"], EPOCH_SECONDS) for line in lines]),
        "steady_seconds": round(end - start, 1),
        "epochs_by_worker": sorted(Counter(line["worker"] for line in lines).values()),
        "load": round(os.getloadavg()[0], 1),
    }


if __name__ == "__main__":
    figures: dict[str, object] = {}
    with tempfile.TemporaryDirectory() as scratch, connect():
        if not sys.argv[1:]:
            # The first sweep pays for imports and for starting workers.
            measure(Lab(Path(scratch, "warm-up")), 20)
            few, many = (measure(Lab(Path(scratch, str(trials))), trials) for trials in (100, 1000))
            growth = {key: round(many[key] / few[key], 2) for key in few if "per_epoch" in key}
            figures = {"100": few, "1000": many, "growth": growth}
        for workers in map(int, sys.argv[1:] or (2, 16)):
            name = f"{workers} workers"
            figures[name] = worker_use(Lab(Path(scratch, name)), workers)
    print(json.dumps(figures, indent=2))
