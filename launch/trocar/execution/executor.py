"""What runs legs. A scheduler decides which leg comes next, and an executor where it runs."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Protocol

from trocar.errors import RunError
from trocar.storage.home import Home
from trocar_trainables import InputError
from trocar_trainables.runtime.checkpoints import Checkpoints, Epoch
from trocar_trainables.runtime.failures import Failure
from trocar_trainables.runtime.leg import Leg, Progress


class Scheduler(Protocol):
    """An error that one of its methods raises stops all legs. Their checkpoints stay."""

    def next_leg(self) -> tuple[int, Leg] | None:
        """Asked when a worker is ready: a trial's number and its leg, or None for now."""

    def hear(self, number: int, progress: Progress) -> int:
        """A trial's `Report`."""

    def release(self, number: int, death: str | None = None) -> None:
        """The trial's leg is over. If its worker died, `death` is what the executor knows of it."""

    def tick(self) -> Collection[int]:
        """Called between the others, and about once a second at least where legs run elsewhere.

        Returns the trials whose workers must be killed now, and released with a `death`.
        """


class Executor(Protocol):
    def run(self, scheduler: Scheduler) -> None:
        """Run legs until none is running and the scheduler offers none."""


@dataclass(frozen=True)
class DirectExecutor:
    """Runs one leg after another, in this process."""

    device: str

    def run(self, scheduler: Scheduler) -> None:
        while offered := scheduler.next_leg():
            number, leg = offered
            leg.run(self.device, partial(scheduler.hear, number))
            scheduler.release(number)
            scheduler.tick()


def run_alone(
    leg: Leg, executor: Executor, home: Home, show: Callable[[dict[int, Epoch]], None]
) -> tuple[list[Epoch], Checkpoints]:
    """Run a leg outside any sweep, and `show` its epochs as they come. This process is its driver.

    Returns all its epochs, and its checkpoints. Raises `InputError` or `RunError` if it fails.
    """
    with leg.checkpoints.objects.lock("lock"):
        stored = leg.checkpoints.stored()
        only = _OneLeg(leg, leg.checkpoints, show)
        only.name(leg.checkpoints.salvage(stored, [])[0], stored)
        executor.run(only)
    if failure := only.failure:
        if failure.kind == "disk_full":
            raise home.disks.error()
        if failure.is_bad_input:
            raise InputError(failure.cause)
        if failure.kind == "diverged":
            raise RunError(f"Training diverged: {failure.cause}.")
        raise RunError(failure.traceback if failure.is_exception else failure.cause)
    return list(only.history.values()), only.checkpoints


@dataclass
class _OneLeg:
    waiting: Leg | None
    checkpoints: Checkpoints
    show: Callable[[dict[int, Epoch]], None]
    history: dict[int, Epoch] = field(default_factory=dict)
    failure: Failure | None = None

    def name(self, named: dict[int, str], others: Collection[str] = ()) -> None:
        self.checkpoints.remove({*self.checkpoints.named.values(), *others} - {*named.values()})
        self.checkpoints = replace(self.checkpoints, named=named)

    def next_leg(self) -> tuple[int, Leg] | None:
        leg, self.waiting = self.waiting, None
        return (0, replace(leg, checkpoints=self.checkpoints)) if leg else None

    def hear(self, number: int, progress: Progress) -> int:
        self.history |= progress.epochs
        self.failure = self.failure or progress.failure
        if name := progress.checkpoint:
            self.name(self.checkpoints.with_latest(name, list(self.history.values())))
        if progress.epochs:
            self.show(progress.epochs)
        return 0

    def release(self, number: int, death: str | None = None) -> None:
        if death is not None:
            raise RunError(f"the worker died: {death}")

    def tick(self) -> Collection[int]:
        return ()
