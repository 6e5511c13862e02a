"""Run by a released trocar: fills a home, and notes what that release makes of it.

Usage: fill_home.py FOLDER, in the release's tree. It writes FOLDER/home and FOLDER/expected.json.
"""

import importlib
import json
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import trocar

SWEEPS = {
    "demo": ["demo", "budget={trials: 3, epochs: 3}"],
    "demo-reports": ["demo-reports", "budget={trials: 3, epochs: 5}", "resources.concurrency=1"],
}
INPUTS = {
    "demo": "synthetic/*/images/synthetic-24_0.png",
    "demo-reports": "reports-synthetic/*/target/synthetic_10",
}
# These releases may import MLflow in two threads at once, which now and then breaks the import.
DRIVER = "import runpy, trocar, mlflow; runpy.run_module('trocar', run_name='__main__')"


def interrupt(name, home):
    """Extend a sweep of one trial, and stop it once the second has an epoch."""
    driver = subprocess.Popen(
        [sys.executable, "-c", DRIVER, "sweep", *SWEEPS[name], "--home", home]
    )
    while driver.poll() is None:
        time.sleep(0.05)
        if any(trial["epochs"] for trial in trocar.status(name, home=home)["trials"][1:]):
            break
    driver.terminate()
    assert driver.wait() == 128 + signal.SIGTERM


if __name__ == "__main__":
    assert Path(trocar.__file__).is_relative_to(Path.cwd())
    importlib.import_module("mlflow")  # As in `DRIVER`.
    folder = Path(sys.argv[1])
    home, expected = folder / "home", {}
    trocar.sweep("demo", SWEEPS["demo"][1:], home=home)
    trocar.sweep("demo-reports", [*SWEEPS["demo-reports"][1:], "budget.trials=1"], home=home)
    interrupt("demo-reports", home)
    for name, (space, *overrides) in SWEEPS.items():
        trocar.promote(name, name, trial=0, home=home)
        (source,) = (home / "cache").glob(INPUTS[name])
        copy = shutil.copytree if source.is_dir() else shutil.copy
        trocar.predict(name, copy(source, folder / source.name), folder / name, home=home)
        expected[name] = {
            "input": source.name,
            "status": trocar.status(name, home=home),
            "scores": trocar.evaluate(name, space, overrides, home=home),
        }
    (folder / "expected.json").write_text(json.dumps(expected))
