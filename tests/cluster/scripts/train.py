"""A script that knows nothing of trocar. While the gate is there, it waits in its second epoch."""

import argparse
import json
import os
import subprocess
import time
from pathlib import Path


def train(x, steps, gate, epochs=3, folder=None):
    saved = Path(folder, "epoch") if folder else None
    first = int(saved.read_text()) + 1 if saved and saved.exists() else 1
    daemon = subprocess.Popen(["sleep", "3600"], start_new_session=True)
    for epoch in range(first, epochs + 1):
        step = {"x": x, "epoch": epoch, "pids": [os.getpid(), daemon.pid], "cwd": str(Path.cwd())}
        with Path(steps).open("a") as stream:
            stream.write(json.dumps(step | {"variables": variables()}) + "\n")
        while epoch == 2 and Path(gate).exists():
            time.sleep(0.05)
        if saved:
            saved.write_text(str(epoch))
        # Whichever trial reaches a rung last is the worst there.
        yield {"score": -time.monotonic()}
        # Long enough for a checkpoint to count as whole, and for a pattern's script to be stopped.
        time.sleep(0.2)


def variables():
    names = ("CUDA_VISIBLE_DEVICES", "MASTER_PORT", "RANK")
    return {name: os.environ.get(name) for name in names}


def main(show=print):
    parser = argparse.ArgumentParser()
    parser.add_argument("--x", type=float)
    for name in ("--steps", "--gate", "--folder"):
        parser.add_argument(name)
    for metrics in train(**vars(parser.parse_args())):
        show(f"score: {metrics['score']}")


if __name__ == "__main__":
    main()
