"""The disk that a sweep of 200 trials of up to 50 epochs takes, with a checkpoint of 2 MB.

Run from the repository's root as `python -m benchmarks.disk_use`. All settings are the defaults.
"""

import argparse
import json
import random
import tempfile
import time
from pathlib import Path

from tests.harness import Lab
from tests.programs import REPOSITORY
from tests.toy import Toy
from trocar.storage.disk import size_of

SHAPES = ("rising", "noisy", "overfitting", "flat")


class Curves(Toy):
    """Except on a rising curve, a trial's best epoch is seldom its last, so it has two to keep."""

    def step(self) -> dict[str, float]:
        score, shape = super().step()["val/score"], self.context.data["curve"]
        if shape == "noisy":
            score += random.Random(f"{self.params.x} {self.epoch}").gauss(0, 0.05)
        elif shape == "overfitting":
            score -= 0.02 * self.epoch
        return {"val/score": 0.5 if shape == "flat" else score}


def measure(lab: Lab, shape: str) -> dict[str, float]:
    params = {"x": {"uniform": [0, 1]}, "ballast": 2_000_000}
    pipeline = {"pipeline": "benchmarks.disk_use:Curves", "code": str(REPOSITORY)}
    lab.define(200, 50, params, **pipeline, data={"curve": shape}, resources={}, search={})
    driver, peak = lab.start("sweep", lab.file), 0
    while driver.poll() is None:
        peak = max(peak, size_of(lab.home))
        time.sleep(1)
    if driver.returncode:
        raise SystemExit(driver.output.read_text())
    return {
        "peak_mb": round(peak / 1e6),
        "left_mb": round(size_of(lab.home) / 1e6),
        "checkpoints_left": len(lab.checkpoints()),
        "trials_retrained": driver.output.read_text().count("trained again"),
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shapes", nargs="+", choices=SHAPES, default=SHAPES)
    parser.add_argument("--keep", type=Path, help="work in this folder, and leave it there")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        for name in options.shapes:
            result = measure(Lab((options.keep or Path(scratch)) / name), name)
            print(json.dumps({name: result}), flush=True)
