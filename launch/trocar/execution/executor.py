"""What runs legs. A scheduler decides which leg comes next, and an executor where it runs."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Protocol

from trocar.errors import RunError
from trocar.storage.home import Home
from trocar_trainables import InputError
from trocar_trainables.runtime.checkpoints import Epoch
from trocar_trainables.runtime.failures import Failure
from trocar_trainables.runtime.leg import Leg, Progress


class Scheduler(Protocol):
    """An error that one of its methods raises stops all legs. Their checkpoints stay."""

    def next_leg(self) -> tuple[int, Leg] | None:
        """Asked when there is room: a trial's number and its leg, or None for now."""

    def hear(self, number: int, progress: Progress) -> int:
        """A trial's `Report`."""

    def release(self, number: int, death: str | None = None) -> None:
        """The trial's leg is over. If its worker died, `death` is what the executor knows of it."""

    def tick(self) -> None:
        """Called between the others, and about once a second at least where legs run elsewhere."""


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
) -> list[Epoch]:
    """Run a leg outside any sweep, `show` its epochs as they come, and return all of them.

    Raises `InputError` or `RunError` if it fails.
    """
    leg.checkpoints.objects.local().mkdir(parents=True, exist_ok=True)
    executor.run(only := _OneLeg([leg], show))
    if failure := only.failure:
        if failure.kind == "disk_full":
            raise home.disks.error()
        if failure.is_bad_input:
            raise InputError(failure.cause)
        if failure.kind == "diverged":
            raise RunError(f"Training diverged: {failure.cause}.")
        raise RunError(failure.traceback if failure.is_exception else failure.cause)
    return list(only.history.values())


@dataclass
class _OneLeg:
    waiting: list[Leg]
    show: Callable[[dict[int, Epoch]], None]
    history: dict[int, Epoch] = field(default_factory=dict)
    failure: Failure | None = None

    def next_leg(self) -> tuple[int, Leg] | None:
        return (0, self.waiting.pop()) if self.waiting else None

    def hear(self, number: int, progress: Progress) -> int:
        self.history |= progress.epochs
        self.failure = self.failure or progress.failure
        if progress.epochs:
            self.show(progress.epochs)
        return 0

    def release(self, number: int, death: str | None = None) -> None:
        if death is not None:
            raise RunError(f"the worker died: {death}")

    def tick(self) -> None:
        """Nothing is due between reports."""
