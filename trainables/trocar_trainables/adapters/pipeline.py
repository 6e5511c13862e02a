"""The pipeline that runs a script. Between two steps, the script is held still."""

import json
import shutil
import time
from collections import deque
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, ClassVar

from trocar_trainables.adapters.checkpoint_folder import CheckpointFolder
from trocar_trainables.adapters.epochs import CALLED, RETURNED, Epochs, Metrics
from trocar_trainables.adapters.process import Process
from trocar_trainables.adapters.script import LOGGED, OUTPUT, Script, Workplace
from trocar_trainables.adapters.variables import (
    gpu_variables,
    hook_variables,
    mlflow_variables,
    relocate_mlflow,
)
from trocar_trainables.errors import InputError
from trocar_trainables.pipeline import Context
from trocar_trainables.runtime.failures import Failure, ScriptError
from trocar_trainables.runtime.goal import Goal
from trocar_trainables.runtime.processes import describe_exit
from trocar_trainables.storage.folder import Folder
from trocar_trainables.wording import counted

_CHECKPOINT, _PROGRESS = "checkpoint", "progress.json"
_KEPT = f"{LOGGED}/", f"{OUTPUT}/"


class ScriptPipeline:
    """`as_pipeline` makes a subclass for each script."""

    script: ClassVar[Script]

    def __init__(self, params: Any, context: Context, place: Workplace) -> None:
        self._params = params.model_dump(mode="json", by_alias=True, exclude_unset=True)
        self._context, self._place, self._timeout = context, place, place.timeout
        self._own = place.trial.below(place.key)
        self._scratch = Folder(self._own.local())
        self._scratch.delete(_CHECKPOINT)
        if not context.checkpoint:
            self._own.delete(*_KEPT)
        for name in self.script.uses & {_CHECKPOINT, OUTPUT}:
            self._own.local(name).mkdir(parents=True, exist_ok=True)
        self.script.fetch()
        self._folder = CheckpointFolder(self._own.local(_CHECKPOINT), place.sweep)
        self._epochs = Epochs(self.script, context.required_metrics)
        self._process: Process | None = None
        self._reported, self._last_report = 0, time.monotonic()
        self._unsaved: list[Metrics] = []
        """The epochs that wait for the script's checkpoint or, if they are its last, its end."""
        self._ready: deque[Metrics] = deque()
        self._first: list[Metrics] = []
        self._first_before: list[Metrics] = []
        """The first two epochs of this leg, and of the one before."""
        self._has_ended = self._has_returned = self._is_ending = False
        self._has_saved = context.checkpoint is not None

    @property
    def must_go_on(self) -> bool:
        """Whether it cannot pause here: it has got further, or its way of saving is not known."""
        is_watched = self.script.can_pause and self._folder.is_watching
        return bool(self._ready) or self._has_ended or is_watched

    @property
    def note(self) -> str:
        """What the user should know of a script that has ended."""
        epochs, title = self._context.epochs, self.script.title
        if self._reported <= epochs:
            never_paused = self.script.can_pause and not self._has_saved and self._reported > 1
            why = "it saved no checkpoint between its epochs, or they were too short"
            return f"{title} could not be paused: {why}." if never_paused else ""
        doubt = " Does it carry on from its checkpoint?" if self._context.checkpoint else ""
        if self.script.ends_by_itself(epochs):
            return (
                f"{title} reports more often than budget.epochs ({epochs}), so the best of its "
                f"further reports counts as its last epoch.{doubt}"
            )
        return f"{title} is stopped once it trains past budget.epochs ({epochs}).{doubt}"

    def step(self) -> Metrics | None:
        """The script's next epoch, or None if it has ended."""
        if not (self._ready or self._has_ended):
            self._process = self._process or self._start()
            self._follow(self._process)
            self._ready.extend(self._unsaved)
            self._unsaved = []
        return self._ready.popleft() if self._ready else None

    def save(self, directory: Path) -> None:
        self._folder.copy_to(directory)
        state = [self._reported, list(self._ready), self._has_ended, self._first, self._place.key]
        (directory / _PROGRESS).write_text(json.dumps(state), encoding="utf-8")

    def load(self, directory: Path) -> None:
        self._folder.fill(directory)
        state = json.loads((directory / _PROGRESS).read_bytes())
        self._reported, ready, self._has_ended, self._first_before, key = state
        self._ready.extend(ready)
        for name in _KEPT:
            before = self._place.trial.below(key).fetch(name)
            if key != self._place.key:
                self._scratch.delete(name)
                if before.exists():
                    shutil.copytree(before, self._own.local(name), True, copy_function=_copy)
        if OUTPUT in self.script.uses:
            self._own.local(OUTPUT).mkdir(parents=True, exist_ok=True)
        relocate_mlflow(self._own.local(LOGGED))

    def send(self) -> None:
        """Store what the script has logged and written, without what links lead out to.

        One that cannot pause has no use for its output until it has ended.
        """
        for name in _KEPT if self.script.can_pause or self._has_ended else _KEPT[:1]:
            self._own.send(name, follow_links=False)

    def close(self) -> None:
        """End the script, and all that it has started."""
        if self._process:
            self._process.close()
        self._scratch.delete(_CHECKPOINT)
        self._has_ended = True
        self.send()

    def _start(self) -> Process:
        script, context = self.script, self._context
        variables, gpus, port = gpu_variables(context.device)
        variables |= hook_variables(script) | mlflow_variables(self._own.local(LOGGED))
        supplied = {
            "epochs": context.epochs,
            "seed": context.seed,
            "checkpoint": self._folder.path,
            "output": self._own.local(OUTPUT),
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
            is_explicit = message.get("source") in (RETURNED, CALLED)
            self._add(self._epochs.from_output(text))
            self._add(self._epochs.from_message(message) if message else [], is_explicit)
            if self.script.can_pause and (self._unsaved or self._folder.is_watching):
                self._folder.look()
            if process.code is not None:
                self._end(process)
            elif self._reported > full and not self.script.ends_by_itself(full):
                self._has_ended = True
                process.freeze()
            elif self._can_stop(process, is_explicit):
                self._has_saved = True
                process.freeze()
                return
            elif time.monotonic() - self._last_report > self._timeout:
                what = (
                    f"reported no epoch for {self._timeout / 60:.3g} minutes. If it is only slow, "
                    "raise budget.timeout_minutes"
                )
                raise self._error(process, what, "timed out")

    def _add(self, epochs: list[Metrics], is_explicit: bool = False) -> None:
        full = self._context.epochs
        for epoch in epochs:
            self._reported += 1
            if self._reported <= full:
                self._unsaved.append(epoch)
                self._last_report = time.monotonic()
                if self.script.can_pause:
                    self._folder.hear_epoch(is_explicit)
                    self._require_resumed(epoch)
            elif self.script.ends_by_itself(full):
                self._last_report = time.monotonic()
                self._unsaved[-1] = self._better(self._unsaved[-1], epoch)

    def _require_resumed(self, epoch: Metrics) -> None:
        self._first = [*self._first, epoch][:2]
        if (
            self._first[1:]
            and self._first[0] != self._first[1]
            and self._first == self._first_before
        ):
            raise InputError(
                f"{self.script.title} reports the same epochs after a pause as before it. It must "
                "carry on from what is in `checkpoint`. If it only saves, give it `output` instead."
            )

    def _better(self, first: Metrics, second: Metrics) -> Metrics:
        directions = {name: self.script.metrics[name] for name in self._context.objectives}
        goal = Goal(directions, self._context.constraints)
        pair = [each for each in (first, second) if each.keys() >= {*goal.metrics}]
        return max(pair, key=goal.epoch_merit, default=first)

    def _can_stop(self, process: Process, is_explicit: bool) -> bool:
        # After its last epoch, a script has yet to write its model, and may yet fail.
        is_last = self._has_returned or self._is_ending or self._reported >= self._context.epochs
        if is_last or not self._unsaved:
            return False
        if not self.script.can_pause:
            return True
        return not self._epochs.is_midway and self._folder.is_saved(process, is_explicit)

    def _end(self, process: Process) -> None:
        if process.code and not self._has_returned:
            raise self._error(process, describe_exit(process.code), process.last_lines(1))
        self._add(self._epochs.rest())
        if self._unsaved:
            self._unsaved[-1] = self._epochs.left_over | self._unsaved[-1]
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


def _copy(source: str, target: str) -> None:
    """The script of a lost leg may still remove files, and may have left sockets or pipes."""
    with suppress(FileNotFoundError):
        if Path(source).is_file():
            shutil.copy2(source, target)
