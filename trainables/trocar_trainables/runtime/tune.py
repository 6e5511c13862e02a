"""The Ray Tune trainable. Each Tune trial runs one leg, and its actor is reused for the next."""

import gc
import os
import queue
import sys
import threading
from contextlib import suppress
from pathlib import Path
from typing import Any

from ray import tune

from trocar_trainables.runtime.leg import Leg, Progress, uses_cuda

USER_HOME = "TROCAR_USER_HOME"
"""The variable that holds the user's `HOME` when Ray's daemons have been given a private one."""


class LegTrainable(tune.Trainable):
    """Runs the leg in a thread, so that training never waits for the driver."""

    def setup(self, config: dict[str, Any]) -> None:
        if USER_HOME in os.environ:
            os.environ["HOME"] = os.environ[USER_HOME]
        self._reports: queue.SimpleQueue[Progress | None] = queue.SimpleQueue()
        self._failed = self._unusable = False
        device = "cuda" if config["gpus"] else "cpu"
        self._thread = threading.Thread(target=self._run, args=(config["leg"], device), daemon=True)

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        self.setup(new_config)
        return True

    def step(self) -> dict[str, Any]:
        if self._unusable:
            raise RuntimeError("This worker is not reused, because a CUDA error may be permanent.")
        # Not in `setup`: until now, Tune may give the leg to a freed actor and kill this one.
        if self._thread.ident is None:
            self._thread.start()
        reports = []
        # Returning every second or so lets the driver stop this actor promptly.
        with suppress(queue.Empty):
            reports.append(self._reports.get(timeout=1))
            while reports[-1] is not None and len(reports) < 100:
                reports.append(self._reports.get(timeout=0.005))
        progress = [item for item in reports if item]
        self._failed |= any(item.failure and item.failure.kind == "error" for item in progress)
        ended = None in reports
        self._unusable = ended and self._failed and uses_cuda()
        return {"progress": progress, "ended": ended, "done": ended and not self._unusable}

    def _run(self, leg: Leg, device: str) -> None:
        try:
            # If the folder cannot be written, the leg itself finds out and reports why.
            with suppress(OSError):
                _send_output_to(leg.checkpoints.directory)
            leg.run(device, self._reports.put)
            if uses_cuda():
                gc.collect()
                sys.modules["torch"].cuda.empty_cache()
                sys.modules["torch"].cuda.reset_peak_memory_stats()
        finally:
            self._reports.put(None)


def _send_output_to(directory: Path) -> None:
    """Append all output to the trial's `output.log`.

    The file descriptors are redirected, to catch native code and earlier legs' log handlers too.
    """
    directory.mkdir(exist_ok=True)
    with (directory / "output.log").open("ab") as log:
        for descriptor, stream in ((1, sys.stdout), (2, sys.stderr)):
            stream.flush()
            os.dup2(log.fileno(), descriptor)
