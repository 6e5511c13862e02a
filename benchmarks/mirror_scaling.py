"""What MLflow costs for each trial of an instant pipeline.

Run from the repository's root as `python -m benchmarks.mirror_scaling [--trials N] [--server]`.
"""

import argparse
import json
import os
import shutil
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from unittest import mock

import psutil
from mlflow.entities import Metric, Param

import trocar
from tests.harness import Lab
from tests.programs import is_alive, mlflow_server
from trocar.console.progress import Display
from trocar.execution.ray.connection import connect
from trocar.tracking.mirror import courier
from trocar.tracking.mirror.thread import _Mirror


class Meter:
    """A server, if there is one, uses the lab's database too. Its own CPU is not counted."""

    def __init__(self, lab: Lab) -> None:
        self.lab, self.server_log = lab, lab.folder / "server.log"
        self.server_log.touch()
        # It stays open, since closing it would drop the locks that SQLite holds in this process.
        self._database = os.open(lab.home / "mlflow.db", os.O_RDONLY)
        self.figures: dict[str, dict[str, float]] = {}

    def _read(self) -> dict[str, float]:
        # SQLite's header counts the transactions that have changed the file.
        transactions = int.from_bytes(os.pread(self._database, 4, 24))
        children = (child for child in psutil.Process().children() if is_alive(child))
        couriers = [child for child in children if courier.__name__ in child.cmdline()]
        # This process's times include those of its children that have ended.
        cpu = sum(sum(each.cpu_times()[:4]) for each in (psutil.Process(), *couriers))
        return {
            "wall_ms": 1000 * time.monotonic(),
            "cpu_ms": 1000 * cpu,
            "transactions": transactions,
            "requests": self.server_log.read_text().count('HTTP/1.1"'),
        }

    @contextmanager
    def per_trial(self, name: str, trials: int) -> Iterator[None]:
        before = self._read()
        yield
        self.figures[name] = {
            k: round((v - before[k]) / trials, 2) for k, v in self._read().items()
        }


def sweep(lab: Lab, meter: Meter, trials: int) -> None:
    marks: list[tuple[float, float]] = []
    close = _Mirror.close

    def mark(*_: object) -> None:
        marks.append((time.monotonic(), time.thread_time()))

    def timed_close(mirror: _Mirror, time_limit: float | None) -> None:
        with meter.per_trial("wait at the end", trials):
            close(mirror, time_limit)

    with (
        connect(),
        mock.patch.object(Display, "epoch", mark),
        mock.patch.object(_Mirror, "close", timed_close),
        meter.per_trial("whole sweep", trials),
    ):
        trocar.sweep(lab.file, home=lab.home, quiet=True)
    wall, cpu = (1000 * (b - a) / len(marks) for a, b in zip(marks[0], marks[-1], strict=True))
    meter.figures["driver's loop, per epoch"] = {"wall_ms": round(wall, 2), "cpu_ms": round(cpu, 2)}


def from_nothing(lab: Lab, meter: Meter, trials: int) -> None:
    client = lab.mlflow()
    client.rename_experiment(client.get_experiment_by_name("toy").experiment_id, "former")
    (lab.home / "sweeps/toy/mlflow.json").unlink()
    with meter.per_trial("from nothing", trials):
        trocar.sync("toy", home=lab.home)


def floor(lab: Lab, meter: Meter, runs: int = 200) -> None:
    """The three calls that any closed run with parameters and metrics takes, one at a time."""
    client = lab.mlflow()
    experiment = client.create_experiment("floor", (lab.folder / "floor").as_uri())
    with meter.per_trial("MLflow's floor", runs):
        for _ in range(runs):
            run_id = client.create_run(experiment).info.run_id
            client.log_batch(run_id, [Metric("score", 1, 0, 1)], [Param("x", "1")])
            client.set_terminated(run_id)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=2000)
    parser.add_argument("--server", action="store_true", help="Go through `mlflow server`.")
    options = parser.parse_args()
    with ExitStack() as stack:
        stack.callback(shutil.rmtree, folder := Path(tempfile.mkdtemp()))
        lab = Lab(folder)
        lab.define(options.trials, epochs=9, resources={"cpus": 1})
        lab.mlflow()
        meter = Meter(lab)
        if options.server:
            served = mlflow_server(lab.home / "mlflow.db", folder)
            os.environ["MLFLOW_TRACKING_URI"] = stack.enter_context(served)
        sweep(lab, meter, options.trials)
        lab.assert_mirrored()
        from_nothing(lab, meter, options.trials)
        floor(lab, meter)
        meter.server_log.write_text("")
    print(json.dumps(meter.figures | {"load": os.getloadavg()}, indent=2))
