"""Running toy sweeps in real processes, and checking that nothing was lost or doubled."""

import json
import os
import shutil
import subprocess
import sys
from collections import Counter
from contextlib import contextmanager

import pytest
import yaml

import trocar
from tests.programs import REPOSITORY, end_tree
from trocar.analysis.retention import worth_keeping
from trocar.storage.home import Home
from trocar.store.record import Record
from trocar.tracking.server import Server
from trocar_trainables.runtime.checkpoints import Checkpoint


@contextmanager
def small_disk(folder, size):
    """Mount a real disk of this size, such as `3m`. Yields a function that resizes it."""
    folder.mkdir(exist_ok=True)
    mount = ["mount", "-t", "tmpfs", "-o", f"size={size},mode=700", "tmpfs", folder]
    if not shutil.which("mount") or subprocess.run(mount, capture_output=True).returncode:
        pytest.skip("mounting a small disk needs root on Linux")
    try:
        yield lambda to: subprocess.run(["mount", "-o", f"remount,size={to}", folder], check=True)
    finally:
        subprocess.run(["umount", "--lazy", folder], check=True)


def fill(disk):
    """Take all that is left of a small disk, with a file whose path is returned."""
    (disk / "filler").write_bytes(b"x" * shutil.disk_usage(disk).free)
    return disk / "filler"


class Lab:
    """A folder with a home and a space for `tests/toy.py`."""

    def __init__(self, folder):
        self.folder, self.home = folder, folder / "home"
        self.file, self.log, self.faults = (folder / n for n in ("toy.yaml", "log.jsonl", "faults"))
        self.faults.mkdir(parents=True)
        self.log.touch()
        self.processes = []
        self.define()

    def define(self, trials=6, epochs=3, params=None, **keys):
        space = {
            "pipeline": "toy:Toy",
            "code": str(REPOSITORY / "tests"),
            "data": {"log": str(self.log), "faults": str(self.faults)},
            "budget": {"trials": trials, "epochs": epochs},
            "resources": {"cpus": 1, "gpus": 0, "concurrency": 2},
            "search": {"sampler": "random"},
            "params": {"x": {"uniform": [0, 1]}} if params is None else params,
        }
        self.file.write_text(yaml.safe_dump(space | keys, sort_keys=False))

    def sweep(self, *overrides):
        return trocar.sweep(self.file, overrides, home=self.home)

    def status(self, name="toy"):
        return trocar.status(name, home=self.home)

    def record(self, name="toy"):
        return Record.read(Home.at(self.home).sweep(name))

    def trained(self):
        """A line for each epoch that a worker began."""
        return [json.loads(line) for line in self.log.read_text().split("\n")[:-1]]

    def checkpoints(self, name="toy"):
        """The trial's number and the epoch of each checkpoint in the sweep's folder."""
        found = (self.home / "sweeps" / name).glob("trials/*/epoch-*")
        return {(int(path.parent.name), int(path.name.split("-")[1])) for path in found}

    def checkpoint(self, number, epoch, name="toy"):
        (found,) = self.home.glob(f"sweeps/{name}/trials/{number:04d}/epoch-{epoch:04d}*")
        return found

    def repeats(self):
        begun = Counter((line["x"], line["shape"], line["epoch"]) for line in self.trained())
        return {key for key, times in begun.items() if times > 1}

    def start(self, *words, prefix=(), env=None):
        """Run a command in the background. Its output goes to the file `process.output`."""
        output = self.folder / f"output-{len(self.processes)}.txt"
        command = [*prefix, sys.executable, "-m", "trocar", *words, "--home", self.home]
        with output.open("w") as file:
            process = subprocess.Popen(
                list(map(str, command)),
                stdout=file,
                stderr=subprocess.STDOUT,
                cwd=self.folder,
                env=os.environ | (env or {}),
                start_new_session=True,
            )
        process.output = output
        self.processes.append(process)
        return process

    def run(self, *words, code=0, **options):
        process = self.start(*words, **options)
        assert process.wait(600) == code, process.output.read_text()
        return process.output.read_text()

    def close(self):
        for process in self.processes:
            if process.poll() is None:
                end_tree(process)

    def mlflow(self):
        return Server(Home.at(self.home)).client()

    def runs(self, name="toy"):
        """The parent run, and the children by trial number."""
        client = self.mlflow()
        runs = client.search_runs(
            [client.get_experiment_by_name(name).experiment_id], max_results=5000
        )
        (parent,) = (run for run in runs if "mlflow.parentRunId" not in run.data.tags)
        children = {int(run.data.tags["trocar.trial"]): run for run in runs if run is not parent}
        assert len(children) == len(runs) - 1, "a trial has two runs"
        return parent, children

    def assert_checkpoints_load(self, name="toy"):
        """Each that the record names, with its epochs, and the best of each trial worth keeping."""
        record, store = self.record(name), Home.at(self.home).sweep(name)
        for trial in record.trials:
            for epoch in trial.checkpoints:
                stored = record.checkpoints(store, trial)
                found = Checkpoint.read(stored.objects.fetch(f"{stored.named[epoch]}/"))
                assert found, f"trial {trial.number} lacks {stored.named[epoch]}"
                assert [e.metrics for e in found.history] == [
                    e.metrics for e in trial.history[:epoch]
                ]
        for trial in (record.trials[number] for number in worth_keeping(record)):
            assert trial.best_epoch(record.goal) in trial.checkpoints

    def assert_mirrored(self, name="toy"):
        """One run for each trial, each step once, and none left running."""
        record, client = self.record(name), self.mlflow()
        objective = record.goal.objective
        parent, children = self.runs(name)
        assert parent.info.status not in ("RUNNING", "SCHEDULED")
        assert sorted(children) == list(range(len(record.trials)))
        for trial, reported in zip(record.trials, self.status(name)["trials"], strict=True):
            run = children[trial.number]
            assert run.info.run_id == reported["run_id"]
            assert run.info.status not in ("RUNNING", "SCHEDULED")
            assert run.data.tags["mlflow.parentRunId"] == parent.info.run_id
            assert run.data.tags["trocar.state"] == reported["state"]
            logged = client.get_metric_history(run.info.run_id, objective)
            assert sorted((point.step, point.value) for point in logged) == [
                (step, epoch.metrics[objective]) for step, epoch in enumerate(trial.history, 1)
            ]
