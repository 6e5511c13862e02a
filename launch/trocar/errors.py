"""The errors with which a command can end, apart from `InputError` for bad input."""

import signal


class RunError(Exception):
    """The work could not be finished. What was done so far is kept."""


class Interrupted(KeyboardInterrupt):
    """A signal stopped the sweep. The same command carries on."""

    def __init__(self, number: int) -> None:
        super().__init__(f"Stopped by {signal.Signals(number).name}.")
        self.number = number


class DiskFullError(RunError):
    """A disk, or the user's quota on it, is full."""
