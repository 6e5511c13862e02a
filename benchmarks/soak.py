"""200 trials on hosts that misbehave: trocar on a folder and on a bucket, then the stock stack.

Run as root, from the repository's root: `.ci/offline python -m benchmarks.soak`. Each run has the
same pipeline, a head, two hosts for drivers and two with workers. The stock stack gets only the
faults that kill.
"""

import argparse
import json
import random
import re
import sys
import tempfile
import time
from collections import Counter
from contextlib import ExitStack, redirect_stdout, suppress
from pathlib import Path

from tests.harness import Lab
from tests.hosts.rig import RayCluster, rig
from tests.programs import REPOSITORY
from trocar.storage.home import Home
from trocar_trainables.environment import environment

EPOCHS, EPOCH_SECONDS, CPUS_PER_HOST = 9, 2, 2
KILLS = ["kill_worker"] * 6 + ["kill_driver"] * 4 + ["power_off"] * 3
OTHERS = ["cut", "cut", "freeze", "freeze", "freeze_driver", "outage"]
SHORT, LONG = 15, 80
"""The seconds for which a host is away. Ray gives it up in between."""
PATIENCE = 300
"""Seconds without a new epoch after which a driver counts as stuck, and is restarted."""


class Soak:
    def __init__(self, kind, lab, hosts, stack):
        self.kind, self.lab, self.stack = kind, lab, stack
        if kind == "bucket":
            self.bucket = hosts.bucket()
            hosts.environment |= self.bucket.variables
            own = {"XDG_CACHE_HOME": str(lab.folder / "auditor")}
            stack.enter_context(environment(self.bucket.variables | own))
            lab.home = f"{self.bucket.url}/home"
        else:
            lab.home.mkdir()
        self.cluster = RayCluster(hosts.add("head"))
        self.desks = [hosts.add(f"desk{n}") for n in (1, 2)]
        self.workers = [hosts.add(f"worker{n}") for n in (1, 2)]
        for host in (*self.desks, *self.workers):
            self.join(host)
        self.absences, self.restarts, self.woken_drivers_that_went_on = Counter(), 0, 0
        self.start_driver()

    def join(self, host):
        self.cluster.join(host, cpus=CPUS_PER_HOST * (host in self.workers))

    def reboot(self, host):
        host.power_off()
        host.power_on()
        self.join(host)

    def start_driver(self):
        """On the other host than the last one."""
        lab, variables = self.lab, self.cluster.variables | {"PYTHONPATH": REPOSITORY}
        command = ["trocar", "sweep", lab.file, "--home", lab.home]
        if self.kind == "stock":
            command = [sys.executable, "-m", "benchmarks.stock_sweep", lab.file, lab.home]
        self.desks.reverse()
        self.driver = self.stack.enter_context(self.desks[0].background(*command, env=variables))

    def next_worker(self):
        self.workers.reverse()
        return self.workers[0]

    def kill_worker(self):
        for process in self.next_worker().processes():
            with suppress(Exception):
                if re.match(r"ray::(?!IDLE|\w+Agent)", " ".join(process.cmdline())):
                    return process.kill()
        return None

    def kill_driver(self):
        self.driver.process.kill()
        self.driver.process.wait()
        self.start_driver()

    def power_off(self):
        self.reboot(self.next_worker())

    def cut(self):
        host = self.next_worker()
        self._away(host, host.cut, host.restore)

    def freeze(self):
        host = self.next_worker()
        self._away(host, host.freeze, host.thaw)

    def _away(self, host, leave, come_back):
        self.absences[leave.__name__] += 1
        seconds = SHORT if self.absences[leave.__name__] % 2 else LONG
        leave()
        time.sleep(seconds)
        come_back()
        if seconds == LONG:
            time.sleep(10)  # For it to do what harm it can.
            self.reboot(host)

    def freeze_driver(self):
        """It wakes once its successor has recorded epochs."""
        old, desk = self.driver, self.desks[0]
        desk.freeze()
        if self.kind == "folder":
            # As NFS lets the locks of a silent client expire.
            for lock in filter(Path.is_file, self.lab.home.glob("sweeps/toy/*.lock")):
                lock.unlink()
        self.start_driver()
        self.driver.until(lambda: self.driver.output.count(" epoch ") > 3)
        desk.thaw()
        self.woken_drivers_that_went_on += old.wait() == 0
        self.reboot(desk)

    def outage(self):
        """For a minute, the bucket answers nobody, or the workers' hosts lose the folder."""
        if self.kind == "bucket":
            self.bucket.host.cut()
            time.sleep(60)
            return self.bucket.host.restore()
        for host in self.workers:
            host.hide(self.lab.home)
        time.sleep(60)
        for host in self.workers:
            host.reveal(self.lab.home)
        return None

    def recorded(self):
        """The epochs that are safe now, with the time at which each ended if a record has it."""
        if self.kind != "stock":
            trials = self.lab.record().trials
            return {(t.params["x"], n): e.ended for t in trials for n, e in enumerate(t.history, 1)}
        found = {}
        for file in self.lab.home.glob("stock/*/checkpoint_*/place"):
            with suppress(FileNotFoundError, ValueError):
                x, epoch = json.loads(file.read_text())
                found |= {(x, number): None for number in range(1, epoch + 1)}
        return found

    def run(self, trials):
        faults = KILLS + OTHERS
        random.Random(0).shuffle(faults)
        due = [(5 + n * 0.7 * trials / len(faults), fault) for n, fault in enumerate(faults)]
        due = [(at, fault) for at, fault in due if self.kind != "stock" or fault in KILLS]
        marks, seen, after_fault = [], 0, 0
        started = moved = time.monotonic()
        while (code := self.driver.process.poll()) != 0 and self.restarts < 5:
            time.sleep(0.2)
            if len(lines := self.lab.trained()) > seen:
                seen, moved = len(lines), time.monotonic()
            if code or time.monotonic() - moved > PATIENCE:
                self.kill_driver()
                moved, self.restarts = time.monotonic(), self.restarts + 1
            elif due and len({line["x"] for line in lines}) >= due[0][0] and seen > after_fault + 4:
                marks.append((self.recorded(), len(self.lab.trained())))
                print(time.strftime("%T"), due[0][1], file=sys.stderr, flush=True)
                getattr(self, due.pop(0)[1])()
                moved, after_fault = time.monotonic(), len(self.lab.trained())
        lines = [(line["x"], line["epoch"]) for line in self.lab.trained()]
        result = {
            "finished": code == 0,
            "faults": len(marks),
            "faults_that_came_too_late": len(due),
            "drivers_that_stopped_or_stuck": self.restarts,
            "minutes": round((time.monotonic() - started) / 60, 1),
            "configurations_trained": len({x for x, _ in lines}),
            "epochs_begun": len(lines),
            "safe_epochs_redone": len({e for safe, n in marks for e in safe.keys() & {*lines[n:]}}),
        }
        if self.kind == "stock":
            return result | audit_mlflow(self.lab, lines)
        final = self.recorded()
        self.lab.assert_checkpoints_load()
        record, store = self.lab.record(), Home.at(self.lab.home).sweep("toy")
        stored = sum(name.endswith("/checkpoint.json") for name in store.notes.files("trials"))
        named = sum(len(trial.checkpoints) for trial in record.trials)
        return result | {
            "recorded_epochs": len(final),
            "recorded_epochs_lost": len(
                {e for safe, _ in marks for e in safe.items() - final.items()}
            ),
            "woken_drivers_that_went_on": self.woken_drivers_that_went_on,
            "named_checkpoints_all_loading": named,
            "checkpoints_left_unnamed": stored - named,
            **audit_mlflow(self.lab, list(final)),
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
    kinds = ["folder", "bucket", "stock"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=200)
    parser.add_argument("--kinds", nargs="+", choices=kinds, default=kinds)
    parser.add_argument("--keep", type=Path, help="work in this folder, and leave it there")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        for kind in options.kinds:
            lab = Lab((options.keep or Path(scratch)) / kind)
            params = {"x": {"uniform": [0, 1]}, "sleep": EPOCH_SECONDS}
            lab.define(options.trials, EPOCHS, params, resources={}, search={})
            # The hosts' programs print their logs as they end.
            logs = (lab.folder / "logs.txt").open("w")
            with logs, redirect_stdout(logs), rig(lab.folder) as hosts, ExitStack() as stack:
                result = Soak(kind, lab, hosts, stack).run(options.trials)
            print(json.dumps({kind: result}, indent=2), flush=True)
