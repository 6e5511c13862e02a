"""What a home in a bucket costs: a sweep's time and requests, and `status` with a cold cache.

Run from the repository's root as `python -m benchmarks.bucket_cost`. The bucket is a SeaweedFS on
the same machine. The requests are counted in a run of their own, through a relay.
"""

import argparse
import json
import random
import statistics
import sys
import tempfile
import time
from contextlib import redirect_stdout
from pathlib import Path

from tests.buckets import s3_server
from tests.harness import Lab
from trocar.search.planner import Planner
from trocar.storage.home import Home
from trocar.store.record import Record
from trocar_spaces import load_space
from trocar_trainables.environment import environment
from trocar_trainables.runtime.checkpoints import Epoch


def timed(lab, *words, **variables):
    """With an empty cache."""
    variables["XDG_CACHE_HOME"] = tempfile.mkdtemp(dir=lab.folder)
    started = time.monotonic()
    lab.run(*words, env=variables)
    return time.monotonic() - started


def sweep(folder, home, trials, megabytes, **variables):
    lab = Lab(Path(tempfile.mkdtemp(dir=folder)))
    lab.home = home or lab.home
    params = {"x": {"uniform": [0, 1]}, "sleep": 2, "ballast": int(megabytes * 1e6)}
    lab.define(trials, 9, params)
    return timed(lab, "sweep", lab.file, **variables), len(lab.trained())


def fill_record(lab, trials):
    """As a running sweep leaves it: a snapshot, and the longest tail of entries after that."""
    lab.define(trials, 27)
    store, rng = Home.at(lab.home).sweep("toy"), random.Random(0)
    with store.take_journal() as journal:
        planner = Planner(record := Record.create(journal, load_space(lab.file)))
        while trial := planner.next_leg([]):
            record.begin_leg(trial)
            for number in range(trial.epochs + 1, trial.target + 1):
                metrics = {"val/score": trial.params["x"] - rng.random() / number, "val/cost": 1.0}
                record.add_epoch(trial, number, Epoch(metrics, 2.0, time.time()), 0)
                record.name_checkpoints(trial, {number: f"epoch-{number:04d}-0123abcd"})
            record.close_if_ended(trial)
    record = Record.read(store)
    for _ in range(198):
        record.annotate("tail", rng.random())
    return sum(trial.epochs for trial in record.trials)


def measure(folder, s3, options):
    result = {}
    for size in options.megabytes:
        on_disk, epochs = sweep(folder, None, options.trials, size)
        in_bucket, their_epochs = sweep(folder, s3.new_url(), options.trials, size)
        result[f"checkpoints of {size:g} MB"] = {
            "epochs": [epochs, their_epochs],
            "seconds": [round(on_disk, 1), round(in_bucket, 1)],
            "bucket_over_folder": round(in_bucket / their_epochs / (on_disk / epochs), 3),
        }
    if options.megabytes:
        relayed = {"AWS_ENDPOINT_URL": s3.relay.url}
        _, epochs = sweep(folder, s3.new_url(), options.trials, options.megabytes[0], **relayed)
        counts = dict(s3.relay.requests) | {"all": s3.relay.requests.total()}
        result["requests_per_epoch"] = {kind: round(n / epochs, 1) for kind, n in counts.items()}
    lab = Lab(folder / "large")
    lab.home = s3.new_url()
    result["status"] = {"trials": 2000, "epochs": fill_record(lab, 2000)}
    for name, words in (("seconds", []), ("json_seconds", ["--json"])):
        times = [timed(lab, "status", "toy", *words) for _ in range(5)]
        result["status"][name] = round(statistics.median(times), 2)
    return result


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=30)
    parser.add_argument("--megabytes", type=float, nargs="*", default=[1, 50])
    options = parser.parse_args()
    with redirect_stdout(sys.stderr), tempfile.TemporaryDirectory() as scratch, s3_server() as s3:
        direct = {"AWS_ENDPOINT_URL": s3.endpoint, "XDG_CACHE_HOME": f"{scratch}/cache"}
        with environment(s3.variables | direct):
            figures = measure(Path(scratch), s3, options)
    print(json.dumps(figures, indent=2))
