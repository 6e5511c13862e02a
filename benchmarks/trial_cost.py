"""What a trial that does nothing costs, in trocar and in plain Ray Tune, and the time to the first.

Run from the repository's root as `python -m benchmarks.trial_cost`. Each case is a new program with
a new home, as a user would start it, and runs one trial at a time.
"""

import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

_TROCAR = """
import trocar
keys = dict(budget=dict(trials={trials}), search=dict(sampler="random"), quiet=True,
            resources=dict(gpus=0, concurrency=1))
params = dict(x=dict(uniform=[0, 1]))
"""
_FUNCTION = 'trocar.sweep(lambda x: x, params, metrics=dict(score="max"), name="s", **keys)'
_COMMAND = """
import json
metrics = dict(score=dict(direction="max", pattern="x (.+)"))
json.dump(dict(command="echo", metrics=metrics, params=params), open("s.yaml", "w"))
trocar.sweep("s.yaml", **keys)
"""
_ON_RAY = "from trocar.execution.ray.connection import connect\nwith connect(): "
_TROCARS_ENDS = """
from trocar.storage.home import Home
from trocar.store.record import Record
ends = [trial.history[0].ended for trial in Record.read(Home.at(None).sweep("s")).trials]
"""
_TUNE = """
import os, ray
from ray import tune
os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
ray.init(include_dashboard=False, log_to_driver=False)
config = tune.TuneConfig(num_samples={trials}, max_concurrent_trials=1, reuse_actors={reuse})
results = tune.Tuner(
    lambda config: dict(score=config["x"], ended=time.time()),
    param_space=dict(x=tune.uniform(0, 1)),
    tune_config=config,
    run_config=tune.RunConfig(storage_path=os.getcwd(), verbose=0),
).fit()
ends = [result.metrics["ended"] for result in results]
"""

CASES = {
    "trocar, a function": (_TROCAR + _FUNCTION + _TROCARS_ENDS).format(trials=200),
    "trocar, a command": (_TROCAR + _COMMAND + _TROCARS_ENDS).format(trials=200),
    "trocar on Ray, a function": (_TROCAR + _ON_RAY + _FUNCTION + _TROCARS_ENDS).format(trials=200),
    "Ray Tune, isolated": _TUNE.format(trials=20, reuse=False),
    "Ray Tune, reusing its process": _TUNE.format(trials=200, reuse=True),
}


def measure(program: str) -> dict[str, float]:
    """A trial's cost includes what is left to do after the last one, such as MLflow's runs."""
    ending = "\nimport json; print(json.dumps([sorted(ends), time.time()]))"
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "program.py").write_text(f"import time\n{program}{ending}")
        started = time.time()
        done = subprocess.run(
            [sys.executable, "program.py"], cwd=folder, capture_output=True, text=True, check=True
        )
    ends, finished = json.loads(done.stdout.splitlines()[-1])
    return {
        "seconds_to_first_result": round(ends[0] - started, 2),
        "ms_per_trial": round(1000 * (finished - ends[0]) / (len(ends) - 1)),
    }


if __name__ == "__main__":
    figures = {name: measure(program) for name, program in CASES.items()}
    isolated = figures["Ray Tune, isolated"]["ms_per_trial"]
    for each in figures.values():
        each["share_of_tunes_isolated_trial"] = round(each["ms_per_trial"] / isolated, 3)
    print(json.dumps(figures, indent=2))
