"""The driver's cost per epoch at 100 and at 1,000 trials of an instant pipeline.

Run from the repository's root as `python -m benchmarks.driver_scaling`.
"""

import json
import tempfile
import time
from collections import Counter
from pathlib import Path
from unittest import mock

import trocar
from tests.harness import Lab
from trocar.console.progress import Display
from trocar.execution.ray.connection import connect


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


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch, connect():
        # The first sweep pays for imports and for starting workers.
        measure(Lab(Path(scratch, "warm-up")), 20)
        few, many = (measure(Lab(Path(scratch, str(trials))), trials) for trials in (100, 1000))
    growth = {key: round(many[key] / few[key], 2) for key in few if key.endswith("per_epoch")}
    print(json.dumps({"100": few, "1000": many, "growth": growth}, indent=2))
