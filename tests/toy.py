"""A user-written pipeline that needs no PyTorch, and misbehaves on request.

`data.log` names a file that gets a line for each epoch trained. `data.faults` names a folder: a
fault applies while a file of its name is there.
"""

import json
import logging
import os
import threading
import time
from pathlib import Path

import psutil
from pydantic import BaseModel


class ToyParams(BaseModel):
    x: float = 0.5
    shape: str = "rising"
    sleep: float = 0.0
    ballast: int = 0


class Toy:
    Params = ToyParams
    metrics = {"val/score": "max", "val/cost": "min"}

    def __init__(self, params, context):
        self.params, self.context, self.epoch = params, context, 0

    @classmethod
    def deal_folds(cls, context, count):
        return [list("abcde"[fold::count]) for fold in range(count)]

    def step(self):
        self.epoch += 1
        x, shape = self.params.x, self.params.shape
        self._log()
        if shape == "talks":
            logging.basicConfig(format="%(message)s")
            logging.warning(f"logged {x}")
            print(f"printed {x}")
        time.sleep(self.params.sleep)
        while self.epoch > 2 and self._fault("holds"):
            time.sleep(0.05)
        if shape == "raises" or self._fault("raises"):
            raise ValueError(f"no good at {x}")
        if shape == "hangs" and self.epoch == 2:
            time.sleep(3600)
        if shape == "crashes":
            os._exit(1)
        if shape == "hungry" and Path(self.context.data["log"]).read_text().count("\n") < 3:
            raise RuntimeError("CUDA out of memory")
        score = (1 - (x - 0.7) ** 2) * (1 - 0.5**self.epoch)
        if shape == "overfits":
            score = {1: 0.5, 2: 0.99}.get(self.epoch, 0.1)
        if shape == "nan":
            score = 2 if self.epoch == 1 else float("nan")
        if shape == "noisy":
            score += (self.context.seed % 97) / 9700
        return {"val/score": score, "val/cost": x, "val/iou/Capsulorhexis (CCC)": 0.5}

    def save(self, directory):
        (directory / "epoch").write_text(str(self.epoch))
        (directory / "place").write_text(json.dumps([self.params.x, self.epoch]))
        (directory / "ballast").write_bytes(b"x" * self.params.ballast)

    def load(self, directory):
        self.epoch = int((directory / "epoch").read_text())

    def _fault(self, name):
        return "faults" in self.context.data and Path(self.context.data["faults"], name).exists()

    def _log(self):
        if "log" not in self.context.data:
            return
        lineage = [psutil.Process(), *psutil.Process().parents()]
        line = {
            "x": self.params.x,
            "shape": self.params.shape,
            "epoch": self.epoch,
            "fold": self.context.fold,
            "pid": os.getpid(),
            "worker": next((p.pid for p in lineage if p.name().startswith("ray::")), None),
            "thread": threading.get_native_id(),
            "time": time.time(),
            "home": os.environ["HOME"],
            "device": self.context.device,
            "gpus": os.environ.get("CUDA_VISIBLE_DEVICES"),
        }
        with Path(self.context.data["log"]).open("a") as log:
            log.write(json.dumps(line) + "\n")
