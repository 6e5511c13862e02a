"""The pipeline that runs a script. Between two steps, the script is held still."""

import json
import math
import os
import socket
import time
from collections import deque
from functools import partial
from pathlib import Path
from typing import Any, ClassVar

from trocar_trainables.adapters.checkpoint_folder import CheckpointFolder
from trocar_trainables.adapters.epochs import CALLED, RETURNED, Epochs, Metrics
from trocar_trainables.adapters.hooks import sitecustomize as hooks
from trocar_trainables.adapters.process import Process
from trocar_trainables.adapters.script import LOGGED, OUTPUT, Script, mlflow_variables
from trocar_trainables.pipeline import Context
from trocar_trainables.runtime.failures import Failure, ScriptError
from trocar_trainables.runtime.goal import Goal
from trocar_trainables.runtime.processes import describe_exit
from trocar_trainables.storage.objects import Objects
from trocar_trainables.wording import counted

_CHECKPOINT = "checkpoint"
_QUIET_SHARE, _SHORTEST_QUIET, _LONGEST_QUIET = 0.05, 0.02, 2
"""A checkpoint is whole once it has rested for this share of an epoch, within these seconds."""


class ScriptPipeline:
    """`as_pipeline` makes a subclass for each script.

    Args:
        params: The configuration.
        context: As for any pipeline.
        trial: Where the script's files go.
        timeout: The seconds that it may go without an epoch.
    """

    script: ClassVar[Script]

    def __init__(self, params: Any, context: Context, trial: Objects, timeout: float) -> None:
        self._params = params.model_dump(mode="json", by_alias=True, exclude_unset=True)
        self._context, self._trial, self._timeout = context, trial, timeout
        for name in [_CHECKPOINT] if context.checkpoint else [_CHECKPOINT, OUTPUT, LOGGED]:
            trial.delete(name)
        for name in self.script.uses & {_CHECKPOINT, OUTPUT}:
            trial.local(name).mkdir(exist_ok=True)
        self._folder = CheckpointFolder(trial.local(_CHECKPOINT))
        self._epochs = Epochs(self.script, context.required_metrics)
        self._process: Process | None = None
        self._reported = 0
        self._unsaved: list[Metrics] = []
        """The epochs that wait for the script's checkpoint or, if they are its last, its end."""
        self._ready: deque[Metrics] = deque()
        self._has_ended = self._has_returned = self._is_ending = False
        self._has_saved = context.checkpoint is not None
        self._last_report, self._epoch_seconds = time.monotonic(), 0.0

    @property
    def is_ahead(self) -> bool:
        """Whether the script has got further than the steps so far, so it cannot pause here."""
        return bool(self._ready) or self._has_ended

    @property
    def note(self) -> str:
        """What the user should know of a script that has ended."""
        epochs, title = self._context.epochs, self.script.title
        if self.script.can_pause and not self._has_saved and 1 < self._reported <= epochs:
            return f"{title} saved no checkpoint between its epochs, so it ran to its end."
        if self._reported <= epochs:
            return ""
        if self.script.ends_by_itself(epochs):
            return (
                f"{title} reports more often than budget.epochs ({epochs}), so the best of its "
                "further reports counts as its last epoch."
                + " Does it carry on from its checkpoint?"
                * bool(self._context.checkpoint)
            )
        return f"{title} is stopped once it trains past budget.epochs ({epochs})."

    def step(self) -> Metrics | None:
        """The script's next epoch, or None if it has ended."""
        if not self.is_ahead:
            self._process = self._process or self._start()
            self._follow(self._process)
            self._ready.extend(self._unsaved)
            self._unsaved = []
        return self._ready.popleft() if self._ready else None

    def save(self, directory: Path) -> None:
        self._folder.copy_to(directory / "files")
        state = [self._reported, list(self._ready), self._has_ended]
        (directory / "progress.json").write_text(json.dumps(state), encoding="utf-8")

    def load(self, directory: Path) -> None:
        # A copy of the checkpoint, as in MLflow, lacks a folder that was empty.
        if (directory / "files").exists():
            self._folder.fill(directory / "files")
        state = json.loads((directory / "progress.json").read_bytes())
        self._reported, self._ready, self._has_ended = state[0], deque(state[1]), state[2]

    def close(self) -> None:
        """End the script, and all that it has started."""
        if self._process:
            self._process.close()
        self._trial.delete(_CHECKPOINT)

    def _start(self) -> Process:
        script, context, store = self.script, self._context, self._trial.local(LOGGED)
        visible = os.environ.get("CUDA_VISIBLE_DEVICES", "") if context.device != "cpu" else "-1"
        gpus = len(visible.split(",")) if context.device != "cpu" else 0
        with socket.create_server(("127.0.0.1", 0)) as free:
            port = free.getsockname()[1]
        wanted = [name for name in script.metrics if name not in script.patterns]
        variables = mlflow_variables(store) | {
            hooks.METRICS: json.dumps(wanted if script.reads_logs else []),
            "PYTHONPATH": os.pathsep.join(
                filter(None, [str(Path(hooks.__file__).parent), os.environ.get("PYTHONPATH")])
            ),
            "PYTHONUNBUFFERED": "1",
            "CUDA_VISIBLE_DEVICES": visible,
            "RANK": "",
            "LOCAL_RANK": "",
            "MASTER_PORT": str(port),
            # torchrun takes its options' defaults from these.
            "PET_MASTER_PORT": str(port),
            "PET_NPROC_PER_NODE": str(gpus or 1),
        }
        supplied = {
            "epochs": context.epochs,
            "seed": context.seed,
            "checkpoint": self._folder.path,
            "output": self._trial.local(OUTPUT),
            "gpus": gpus,
            "port": port,
            "objective": context.objectives[0],
            "epochs_done": self._reported,
        }
        self._last_report = time.monotonic()
        return Process(partial(script.run, self._params, supplied), script.folder, variables)

    def _follow(self, process: Process) -> None:
        """Let the script run until it has ended, or has reported an epoch at which it can stop."""
        full = self._context.epochs
        while not self._has_ended:
            self._context.heartbeat()
            text, message = process.poll()
            if "failure" in message:
                raise ScriptError(Failure(**message["failure"]))
            self._has_returned |= message.get("is_last", False)
            self._is_ending = message.get("is_ending", self._is_ending)
            self._add(self._epochs.from_output(text))
            self._add(self._epochs.from_message(message) if message else [])
            if process.code is not None:
                self._end(process)
            elif self._reported > full and not self.script.ends_by_itself(full):
                self._has_ended = True
                process.freeze()
            elif self._can_stop(process, message.get("source") in (RETURNED, CALLED)):
                self._has_saved = True
                process.freeze()
                return
            elif time.monotonic() - self._last_report > self._timeout:
                what = (
                    f"reported no epoch for {self._timeout / 60:.3g} minutes. If it is only slow, "
                    "raise budget.timeout_minutes"
                )
                raise self._error(process, what, "timed out")

    def _add(self, epochs: list[Metrics]) -> None:
        full = self._context.epochs
        for epoch in epochs:
            self._reported += 1
            if self._reported <= full:
                self._unsaved.append(epoch)
                self._epoch_seconds = time.monotonic() - self._last_report
                self._last_report = time.monotonic()
            elif self.script.ends_by_itself(full):
                self._last_report = time.monotonic()
                self._unsaved[-1] = self._better(self._unsaved[-1], epoch)

    def _better(self, first: Metrics, second: Metrics) -> Metrics:
        directions = {name: self.script.metrics[name] for name in self._context.objectives}
        goal = Goal(directions, self._context.constraints)
        pair = [each for each in (first, second) if each.keys() >= {*goal.metrics}]
        return max(pair, key=goal.epoch_merit, default=first)

    def _can_stop(self, process: Process, has_saved_first: bool) -> bool:
        # After its last epoch, a script has yet to write its model, and may yet fail.
        is_last = self._has_returned or self._is_ending or self._reported >= self._context.epochs
        if is_last or not self._unsaved:
            return False
        if not self.script.can_pause:
            return True
        quiet = min(max(self._epoch_seconds * _QUIET_SHARE, _SHORTEST_QUIET), _LONGEST_QUIET)
        return not self._epochs.is_midway and self._folder.is_saved(
            process, self._last_report, self._epoch_seconds, -math.inf if has_saved_first else quiet
        )

    def _end(self, process: Process) -> None:
        if process.code and not self._has_returned:
            raise self._error(process, describe_exit(process.code), process.last_lines(1))
        self._add(self._epochs.rest())
        if not self._reported:
            raise self._error(process, "ended without a metric", "no metric")
        self._has_ended = True

    def _error(self, process: Process, what: str, signature: str) -> ScriptError:
        cause = f"{self.script.title} {what}" + "." * (what[-1] != "?")
        if not (self._reported or process.code):
            cause += f" {self._epochs.why_none()}"
        elif self._reported:
            cause += f" It had reported {counted(self._reported, 'epoch')}."
        shown = process.last_lines(8)
        cause += f"\nIts last lines:\n{shown}" if shown else "\nIt printed nothing."
        return ScriptError(Failure.of_script(cause, process.last_lines(100), signature))
