"""How a command can end, other than in success or bad input."""

import signal
from pathlib import Path


class RunError(Exception):
    """The work could not be finished. What was done so far is kept."""


class Interrupted(KeyboardInterrupt):
    """A signal stopped the sweep. The same command carries on."""

    def __init__(self, number: int) -> None:
        super().__init__(f"Stopped by {signal.Signals(number).name}.")
        self.number = number


def disk_full(home: Path) -> RunError:
    return RunError(
        f"The disk that holds {home} is full. Free some space (`trocar clean` does, for finished "
        "sweeps), then run the same command: it resumes from the last whole epochs."
    )
