"""A leg: carrying one trial from its last checkpoint up to a given epoch."""

import math
import os
import secrets
import shutil
import socket
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import closing, contextmanager, nullcontext
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, cast

from trocar_trainables.adapters.script import Workplace
from trocar_trainables.errors import InputError
from trocar_trainables.pipeline import Capabilities, Pipeline
from trocar_trainables.progress import telling
from trocar_trainables.runtime.checkpoints import Checkpoint, Checkpoints, Epoch
from trocar_trainables.runtime.failures import DivergedError, Failure
from trocar_trainables.runtime.recipe import Recipe
from trocar_trainables.runtime.worker import DRIVER, Logs, MemoryGauge, watchdog
from trocar_trainables.storage import node_cache
from trocar_trainables.storage.bucket import Bucket
from trocar_trainables.storage.client import expect
from trocar_trainables.storage.files import umask_for
from trocar_trainables.storage.objects import Objects, StoreError
from trocar_trainables.training.devices import confined_to, keep_freed_memory
from trocar_trainables.training.seeds import seed_everything
from trocar_trainables.user_code.imports import read_metrics
from trocar_trainables.wording import suggest

if TYPE_CHECKING:
    from trocar_trainables.adapters.pipeline import ScriptPipeline


@dataclass(frozen=True)
class Progress:
    """What a leg reports to the driver. An empty one shows that its process still runs."""

    epochs: dict[int, Epoch] = field(default_factory=dict)
    """They are already saved."""
    checkpoint: str = ""
    """The name of a new one, for the last of the epochs."""
    damaged: list[str] = field(default_factory=list)
    """Checkpoints that could not be used."""
    setup_seconds: float = 0
    """Spent constructing the pipeline, which includes building its stages."""
    gpu_memory: float = 0
    """The peak, as a share of the device."""
    failure: Failure | None = None
    waits: bool = False
    """The trial cannot pause, and asks whether to go on."""
    is_saving: bool = False
    """The leg has trained its last epoch, and only stores it."""
    has_ended: bool = False
    """The trial's script has come to its end, after however many epochs."""
    note: str = ""
    step: str | None = None
    """How far a long loop is, as in `Decoding frames: 40 of 85`. Empty once it has ended."""


Report = Callable[[Progress], int]
"""If the trial waits, the answer is the epoch up to which it goes on, or 0 to stop it."""


@dataclass(frozen=True, repr=False)
class Leg:
    recipe: Recipe
    checkpoints: Checkpoints
    until: int
    timeout: float = 10**8
    """Seconds without a heartbeat after which the process is ended."""
    seconds_left: float = math.inf
    """No further epoch starts if it would end after this long."""
    libraries: Sequence[str] | None = None
    """Set if it runs the user's code, and so needs its own process: what to import in advance."""
    sweep: Objects | None = None
    """What is stored of the trial's sweep, if it has one."""
    workplace: str = ""
    """The key, among the trial's files, of the folder that a script writes to."""
    name: str = field(default_factory=lambda: secrets.token_hex(4))

    @property
    def logs(self) -> Logs:
        return Logs(self.checkpoints.objects, f"hang-{self.name}.txt")

    def run_in_worker(self, device: str, report: Report) -> None:
        """As `run`, in a process that trocar owns, whose output goes to the trial's log."""
        if device == "cpu":
            keep_freed_memory()
        # The cluster may have been started with another umask than the driver's.
        with umask_for(self.checkpoints.objects.local().parent):
            self.run(device, report, takes_output=True)

    def run(self, device: str, report: Report, takes_output: bool = False) -> None:
        """Train, and report each epoch once it is durable. Errors are reported, not raised."""
        turn = threading.Lock()

        def tell(progress: Progress) -> int:
            with turn:
                return report(progress)

        try:
            with (
                self._in_place(),
                watchdog(self.logs, self.timeout, partial(tell, Progress())) as beat,
                telling(lambda step: tell(Progress(step=step))) if takes_output else nullcontext(),
            ):
                if takes_output:
                    self.logs.take_output()
                try:
                    self.recipe.pipeline_class()  # It may import PyTorch.
                    with confined_to(device):
                        self._train(device, tell, beat)
                finally:
                    self.logs.send()
        except (Exception, SystemExit) as error:
            tell(Progress(failure=self._failure(error)))

    def _failure(self, error: BaseException) -> Failure:
        failure = Failure.of(error, (trial := self.checkpoints.objects).local())
        if isinstance(error, StoreError):
            why = str(error)
        elif not self._sees_home():
            why = "the sweep's folder is not there"
        elif trial.is_remote and failure.kind == "disk_full":
            why = f"the disk that holds its cache, {node_cache.root()}, is full"
        else:
            return failure
        return Failure("home", f"{socket.gethostname()} cannot use the home: {why}")

    def _sees_home(self) -> bool:
        """A node that has lost its mount finds an empty folder in its place, or an error."""
        return not self.sweep or self.sweep.is_remote or os.path.exists(self.sweep.local(DRIVER))  # noqa: PTH110

    @contextmanager
    def _in_place(self) -> Iterator[None]:
        """Make the trial's folder and, if it lies in this node's cache, keep it there."""
        trial = self.checkpoints.objects
        if not self._sees_home():
            raise FileNotFoundError
        with node_cache.holding():
            if isinstance(trial, Bucket):
                expect(trial.bucket)
                node_cache.Copy(trial.local()).use()
            trial.local().mkdir(parents=True, exist_ok=True)
            yield

    def _train(self, device: str, report: Report, heartbeat: Callable[[], None]) -> None:
        started, checkpoints = time.monotonic(), self.checkpoints
        latest, damaged = checkpoints.resume()
        if damaged and not self._sees_home():
            raise FileNotFoundError
        history = list(latest.history) if latest else []
        report(Progress(dict(enumerate(history, 1)), damaged=damaged))
        if len(history) >= self.until:
            return
        memory = MemoryGauge()

        def beat() -> None:
            heartbeat()
            memory.sample()

        trial, script = checkpoints.objects, self.recipe.script
        place = Workplace(trial, self.workplace, self.sweep or trial, self.timeout)
        state = latest.state if latest else None
        pipeline = self.recipe.build(device, beat, state, place if script else None)
        report(Progress(setup_seconds=time.monotonic() - started))
        adapter = cast("ScriptPipeline", pipeline) if script else None
        can_pause, former = not script or script.can_pause, list[str]()

        def commit(draft: Checkpoint, write: Callable[[], None], gpu_memory: float) -> None:
            write()
            if adapter:
                adapter.send()
            name = checkpoints.commit(draft)
            report(Progress({len(draft.history): draft.history[-1]}, name, gpu_memory=gpu_memory))
            if trial.is_remote and former:
                node_cache.Copy(trial.local(former.pop())).discard()
            former.append(name)

        # A checkpoint is written, checksummed and stored while the next epoch trains.
        with ThreadPoolExecutor(1) as writer, closing(adapter) if adapter else nullcontext():
            writing: Future[None] = writer.submit(lambda: None)
            until, drafts = self.until, list[Checkpoint]()
            try:
                while until and (epoch := self._step(pipeline, len(history) + 1, heartbeat)):
                    history.append(epoch)
                    heartbeat()
                    writing.result()
                    if can_pause:
                        drafts.append(draft := checkpoints.draft(history))
                        write = self._save(pipeline, draft)
                        writing = writer.submit(commit, draft, write, memory.read())
                    elif adapter:
                        adapter.send()
                        report(Progress({len(history): history[-1]}))
                    is_late = time.monotonic() - started + history[-1].seconds > self.seconds_left
                    if (len(history) >= until or is_late) and not (adapter and adapter.must_go_on):
                        until = 0 if can_pause else report(Progress(waits=True))
                if not adapter:
                    report(Progress(is_saving=True))
            finally:
                wait([writing])
                for draft in drafts[-1:]:
                    shutil.rmtree(draft.directory, ignore_errors=True)
                writing.result()
        if adapter and until:
            report(Progress(has_ended=True, note=adapter.note))

    def _step(self, pipeline: Pipeline, number: int, heartbeat: Callable[[], None]) -> Epoch | None:
        """None if the pipeline's script has ended."""
        heartbeat()
        seed_everything(self.recipe.seed, "epoch", number)
        started, script = time.monotonic(), self.recipe.script
        with self.recipe.running():
            returned = pipeline.step()
        if script and returned is None:
            return None
        metrics, others = read_metrics(returned)
        for name, kind in others.items():
            if name in self.recipe.goal.metrics:
                raise InputError(f"step() returned {kind} as {name!r}. Return one number.")
            if number == 1:
                print(f"{name!r} is not recorded: step() returned {kind}.", file=sys.stderr)
        if names := self.recipe.goal.diverged(metrics):
            raise DivergedError(f"{names[0]} is {metrics[names[0]]} in epoch {number}")
        for name in self.recipe.goal.metrics:
            if name not in metrics:
                gave = f"by its first epoch, {script.title} gave" if script else "step() returned"
                raise InputError(f"{gave} no {name!r}: {suggest(name, metrics)}")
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
