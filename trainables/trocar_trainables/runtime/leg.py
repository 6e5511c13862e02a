"""A leg: carrying one trial from its last checkpoint up to a given epoch."""

import math
import sys
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

from trocar_trainables.errors import InputError
from trocar_trainables.pipeline import Capabilities, Pipeline
from trocar_trainables.runtime.checkpoints import Checkpoint, Checkpoints, Epoch
from trocar_trainables.runtime.failures import DivergedError, Failure
from trocar_trainables.runtime.recipe import Recipe
from trocar_trainables.runtime.worker import MemoryGauge, watchdog
from trocar_trainables.training.devices import confined_to
from trocar_trainables.training.seeds import seed_everything
from trocar_trainables.user_code.imports import read_metrics
from trocar_trainables.wording import suggest


@dataclass(frozen=True)
class Progress:
    """What a leg reports to the driver. The epochs in it are already saved."""

    epochs: dict[int, Epoch] = field(default_factory=dict)
    damaged: list[str] = field(default_factory=list)
    """Checkpoints that could not be used."""
    setup_seconds: float = 0
    """Spent constructing the pipeline, which includes building its stages."""
    gpu_memory: float = 0
    """The peak, as a share of the device."""
    failure: Failure | None = None


Report = Callable[[Progress], None]


@dataclass(frozen=True, repr=False)
class Leg:
    recipe: Recipe
    checkpoints: Checkpoints
    until: int
    timeout: float = 10**8
    """Seconds without a heartbeat after which the process is ended."""
    seconds_left: float = math.inf
    """No further epoch starts if it would end after this long."""

    def run(self, device: str, report: Report) -> None:
        """Train, and report each epoch once it is durable. Errors are reported, not raised."""
        trial = self.checkpoints.objects
        try:
            # Without parents: a worker that has lost the home must not make another in its place.
            trial.local().mkdir(exist_ok=True)
            # The lock keeps out a worker that has outlived its driver by a moment.
            with trial.lock("lock"), watchdog(trial, self.timeout) as heartbeat:
                self.recipe.pipeline_class()  # It may import PyTorch.
                with confined_to(device):
                    self._train(device, report, heartbeat)
        except (Exception, SystemExit) as error:
            report(Progress(failure=Failure.of(error, trial.local())))
            self.checkpoints.remove_drafts()

    def _train(self, device: str, report: Report, heartbeat: Callable[[], None]) -> None:
        started = time.monotonic()
        latest, damaged = self.checkpoints.recover()
        history = list(latest.history) if latest else []
        report(Progress(dict(enumerate(history, 1)), damaged))
        if len(history) >= self.until:
            return
        memory = MemoryGauge()

        def beat() -> None:
            heartbeat()
            memory.sample()

        pipeline = self.recipe.build(device, beat, latest.state if latest else None)
        report(Progress(setup_seconds=time.monotonic() - started))

        def commit(draft: Checkpoint, write: Callable[[], None], gpu_memory: float) -> None:
            write()
            self.checkpoints.commit(draft)
            report(Progress({len(draft.history): draft.history[-1]}, gpu_memory=gpu_memory))

        # A checkpoint is written, checksummed and flushed while the next epoch trains.
        with ThreadPoolExecutor(1) as writer:
            writing: Future[None] = writer.submit(lambda: None)
            try:
                while len(history) < self.until:
                    heartbeat()
                    history.append(self._step(pipeline, len(history) + 1))
                    heartbeat()
                    writing.result()
                    draft = self.checkpoints.draft(history)
                    writing = writer.submit(
                        commit, draft, self._save(pipeline, draft), memory.read()
                    )
                    if time.monotonic() - started + history[-1].seconds > self.seconds_left:
                        break
            finally:
                writing.result()

    def _step(self, pipeline: Pipeline, number: int) -> Epoch:
        seed_everything(self.recipe.seed, "epoch", number)
        started = time.monotonic()
        with self.recipe.running():
            metrics, others = read_metrics(pipeline.step())
        for name, kind in others.items():
            if name in self.recipe.goal.metrics:
                raise InputError(f"step() returned {kind} as {name!r}. Return one number.")
            if number == 1:
                print(f"{name!r} is not recorded: step() returned {kind}.", file=sys.stderr)
        if names := self.recipe.goal.diverged(metrics):
            raise DivergedError(f"{names[0]} is {metrics[names[0]]} in epoch {number}")
        for name in self.recipe.goal.metrics:
            if name not in metrics:
                raise InputError(f"step() returned no {name!r}: {suggest(name, metrics)}")
        finite = {name: value for name, value in metrics.items() if math.isfinite(value)}
        return Epoch(finite, time.monotonic() - started, time.time())

    def _save(self, pipeline: Pipeline, draft: Checkpoint) -> Callable[[], None]:
        """Fill a draft as far as training must wait for, and return what writes the rest."""
        can = Capabilities.of(type(pipeline))
        best = self.recipe.goal.best_epoch([epoch.metrics for epoch in draft.history])
        with self.recipe.running():
            write = (can.save_later or _save_now)(pipeline, draft.state)
            if best == len(draft.history) and can.illustrate:
                draft.pictures.mkdir()
                can.illustrate(pipeline, draft.pictures)
        return write


def _save_now(pipeline: Pipeline, directory: Path) -> Callable[[], None]:
    pipeline.save(directory)
    return lambda: None
