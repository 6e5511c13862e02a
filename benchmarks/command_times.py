"""The CPU time of each everyday command, over that of `python -c "import torch"`.

Run from the repository's root as `python -m benchmarks.command_times`. The small home holds the
demo and its model. The large one also has a sweep of 2,000 trials and ten of 100, which is the one
that commands on a sweep are given. Each figure is the least of three runs.
"""

import itertools
import os
import resource
import subprocess
import sys
import tempfile
from pathlib import Path

import trocar
from tests.harness import Lab
from tests.launch.records import large_record
from trocar.text import markdown_table

_RUNS = 3
_NAMES = (f"model-{number}" for number in itertools.count())


def cpu_seconds(*words: object, code: int = 0) -> float:
    def once() -> float:
        command = [sys.executable, *(next(_NAMES) if w == "NAME" else str(w) for w in words)]
        before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
        done = subprocess.run(command, capture_output=True, text=True)
        assert done.returncode == code, done.stderr
        return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before

    return min(once() for _ in range(_RUNS))


def measure(home: Path, sweep: str) -> dict[str, float]:
    frame = next(home.glob("cache/synthetic/*/images/*.png"))
    commands = {
        "--help": [],
        "list": [],
        "status": [sweep],
        "logs": [sweep],
        "extend": [sweep, "budget.hours=9"],
        "check": ["demo"],
        "report": [sweep],
        "predict": ["demo", frame, "--out", home.parent / "predictions"],
        "evaluate": ["demo", "demo"],
        "promote": ["demo", "--name", "NAME"],
        "export": ["demo", "--out", home.parent / "model.onnx"],
    }
    times = {name: cpu_seconds("-m", "trocar", name, *words) for name, words in commands.items()}
    misspelt = cpu_seconds("-m", "trocar", "sweep", "demo", "params.learning_rat=1", code=2)
    return times | {"sweep, with a misspelt key": misspelt}


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        lab = Lab(Path(scratch))
        os.environ["TROCAR_HOME"] = str(lab.home)
        trocar.sweep("demo", quiet=True)
        trocar.promote("demo", "demo")
        unit, small = cpu_seconds("-c", "import torch"), measure(lab.home, "demo")
        for name, trials in [("large", 2000), *((f"other-{n}", 100) for n in range(10))]:
            large_record(lab, name, trials)
            trocar.sync(name)
        large = measure(lab.home, "large")
    rows = [[name, *(f"{home[name] / unit:.2f}" for home in (small, large))] for name in small]
    print(markdown_table(["Command", "Small home", "Large home"], rows))
    print(f"\nImporting PyTorch takes {unit:.2f} s.")
