"""200 trials under 20 random kills of workers, nodes and the driver: trocar, then the stock stack.

Run from the repository's root as `python -m benchmarks.soak`. Both get the same pipeline, the same
kind of cluster (a head and two nodes on loopback), and the same kills at the same trial counts.
"""

import argparse
import json
import os
import random
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

from tests.harness import Lab
from tests.programs import REPOSITORY, end_tree
from trocar_trainables.environment import environment

EPOCHS, EPOCH_SECONDS, CPUS_PER_NODE = 9, 0.2, 2
PATIENCE = 180
"""Seconds without a new epoch after which a driver counts as stuck, and is restarted."""


def schedule(trials: int, kills: int) -> list[tuple[int, str]]:
    rng = random.Random(0)
    victims = [("worker", "node", "driver")[index % 3] for index in range(kills)]
    rng.shuffle(victims)
    return list(zip(sorted(rng.sample(range(5, trials - 10), kills)), victims, strict=True))


def checkpointed(lab: Lab) -> set[tuple[float, int]]:
    """The epochs that either stack has a whole checkpoint for, from the pipeline's own files."""
    found = set()
    for pattern in ("sweeps/toy/trials/*/epoch-*/state/place", "stock/*/checkpoint_*/place"):
        for file in lab.home.glob(pattern):
            with suppress(FileNotFoundError, ValueError):
                x, epoch = json.loads(file.read_text())
                found |= {(x, number) for number in range(1, epoch + 1)}
    return found


def soak(stack: str, lab: Lab, trials: int, kills: int) -> dict[str, object]:
    from ray.cluster_utils import Cluster

    lab.define(
        trials, EPOCHS, {"x": {"uniform": [0, 1]}, "sleep": EPOCH_SECONDS}, resources={}, search={}
    )
    lab.home.mkdir()
    cluster = Cluster(
        initialize_head=True, head_node_args={"num_cpus": 0, "include_dashboard": False}
    )
    nodes = [cluster.add_node(num_cpus=CPUS_PER_NODE) for _ in range(2)]
    variables = {"RAY_ADDRESS": cluster.address, "PYTHONPATH": str(REPOSITORY)}

    def start() -> subprocess.Popen:
        if stack == "trocar":
            return lab.start("sweep", lab.file, env=variables)
        command = [sys.executable, "-m", "benchmarks.stock_sweep", lab.file, lab.home]
        with (lab.folder / "stock.txt").open("a") as log:
            return subprocess.Popen(command, env=os.environ | variables, stdout=log, stderr=log)

    pending, marks, crashes = schedule(trials, kills), [], 0
    started = moved = time.monotonic()
    driver, seen, last_kill = start(), 0, 0
    try:
        while driver.poll() != 0 and crashes < 5:
            time.sleep(0.05)
            lines = lab.trained()
            if len(lines) > seen:
                seen, moved = len(lines), time.monotonic()
            if driver.poll() or time.monotonic() - moved > PATIENCE:
                end_tree(driver)
                driver, moved, crashes = start(), time.monotonic(), crashes + 1
            elif (
                pending
                and len({line["x"] for line in lines}) >= pending[0][0]
                and seen > last_kill + 4
            ):
                victim = pending.pop(0)[1]
                marks.append((checkpointed(lab), last_kill := len(lab.trained())))
                if victim == "worker":
                    with suppress(ProcessLookupError):
                        os.kill(lines[-1]["worker"], signal.SIGKILL)
                elif victim == "node":
                    cluster.remove_node(nodes.pop(0), allow_graceful=False)
                    nodes.append(cluster.add_node(num_cpus=CPUS_PER_NODE, wait=False))
                else:
                    driver.kill()
                    driver.wait()
                    driver = start()
    finally:
        finished = driver.poll() == 0
        end_tree(driver)
        cluster.shutdown()
    lines = [(line["x"], line["epoch"]) for line in lab.trained()]
    return {
        "finished": finished,
        "kills": kills - len(pending),
        "driver_crashes": crashes,
        "minutes": round((time.monotonic() - started) / 60, 1),
        "configurations_trained": len({x for x, _ in lines}),
        "epochs_begun": len(lines),
        "checkpointed_epochs_redone": len(
            {e for done, mark in marks for e in done & set(lines[mark:])}
        ),
        **audit_mlflow(lab, lines),
    }


def audit_mlflow(lab: Lab, lines: list[tuple[float, int]]) -> dict[str, int]:
    client = lab.mlflow()
    runs = client.search_runs(
        [client.get_experiment_by_name("toy").experiment_id], max_results=5000
    )
    trials = [(float(run.data.params["x"]), run) for run in runs if "x" in run.data.params]
    steps = Counter(
        (x, point.step)
        for x, run in trials
        for point in client.get_metric_history(run.info.run_id, "val/score")
    )
    return {
        "extra_mlflow_runs": len(trials) - len({x for x, _ in trials}),
        "runs_left_running": sum(run.info.status == "RUNNING" for run in runs),
        "failed_runs": sum(run.info.status == "FAILED" for run in runs),
        "steps_logged_twice": sum(times > 1 for times in steps.values()),
        "epochs_missing_from_mlflow": len(set(lines) - set(steps)),
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=200)
    parser.add_argument("--kills", type=int, default=20)
    parser.add_argument(
        "--stacks", nargs="+", choices=["trocar", "stock"], default=["trocar", "stock"]
    )
    parser.add_argument("--keep", type=Path, help="work in this folder, and leave it there")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch, environment({"RAY_worker_niceness": "0"}):
        for name in options.stacks:
            result = soak(
                name, Lab((options.keep or Path(scratch)) / name), options.trials, options.kills
            )
            print(json.dumps({name: result}, indent=2), flush=True)
