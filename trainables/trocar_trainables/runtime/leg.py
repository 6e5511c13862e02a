"""A leg: carrying one trial from its last checkpoint up to a given epoch."""

import math
import shutil
import sys
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field

from filelock import FileLock

from trocar_trainables.common.seeds import seed_everything
from trocar_trainables.errors import InputError
from trocar_trainables.pipeline import Capabilities, Pipeline
from trocar_trainables.runtime.checkpoints import Checkpoint, Checkpoints, Epoch
from trocar_trainables.runtime.failures import DivergedError, Failure
from trocar_trainables.runtime.recipe import Recipe
from trocar_trainables.runtime.watchdog import watchdog
from trocar_trainables.support.scripts import read_metrics
from trocar_trainables.support.wording import suggest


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
        directory = self.checkpoints.directory
        try:
            directory.mkdir(exist_ok=True)
            # The lock keeps out a worker that has outlived its driver by a moment.
            with FileLock(directory / "lock"), watchdog(directory, self.timeout) as heartbeat:
                self._train(device, report, heartbeat)
        except (Exception, SystemExit) as error:
            report(Progress(failure=Failure.of(error, directory)))
            for draft in directory.glob(".draft-*"):
                shutil.rmtree(draft, ignore_errors=True)

    def _train(self, device: str, report: Report, heartbeat: Callable[[], None]) -> None:
        started = time.monotonic()
        latest, damaged = self.checkpoints.recover()
        history = list(latest.history) if latest else []
        report(Progress(dict(enumerate(history, 1)), damaged))
        if len(history) >= self.until:
            return
        pipeline = self.recipe.build(device, heartbeat, latest.state if latest else None)
        report(Progress(setup_seconds=time.monotonic() - started))

        def commit(draft: Checkpoint, gpu_memory: float) -> None:
            self.checkpoints.commit(draft)
            report(Progress({len(draft.history): draft.history[-1]}, gpu_memory=gpu_memory))

        # A checkpoint is checksummed and flushed while the next epoch trains.
        with ThreadPoolExecutor(1) as writer:
            writing: Future[None] = writer.submit(lambda: None)
            try:
                while len(history) < self.until:
                    heartbeat()
                    history.append(self._step(pipeline, len(history) + 1))
                    heartbeat()
                    writing.result()
                    writing = writer.submit(commit, self._save(pipeline, history), _gpu_memory())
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

    def _save(self, pipeline: Pipeline, history: list[Epoch]) -> Checkpoint:
        draft = self.checkpoints.draft(history)
        best = self.recipe.goal.best_epoch([epoch.metrics for epoch in history])
        with self.recipe.running():
            pipeline.save(draft.state)
            if best == len(history) and (illustrate := Capabilities.of(type(pipeline)).illustrate):
                draft.pictures.mkdir()
                illustrate(pipeline, draft.pictures)
        return draft


def uses_cuda() -> bool:
    return "torch" in sys.modules and bool(sys.modules["torch"].cuda.is_initialized())


def _gpu_memory() -> float:
    if not uses_cuda():
        return 0
    cuda = sys.modules["torch"].cuda
    # The CUDA context takes about this much, outside PyTorch's allocator.
    context = 600 << 20
    return float((cuda.max_memory_reserved() + context) / cuda.mem_get_info()[1])
