"""Turning Ctrl-C, SIGTERM and a hang-up into an exception, at a safe point where there is one."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType

from trocar.errors import Interrupted

_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


class Signals:
    """Raises `Interrupted` for a signal that arrives within `handled`."""

    def __init__(self) -> None:
        self._received: int | None = None
        self._deferring = False

    @contextmanager
    def handled(self, defer: bool = False) -> Iterator[None]:
        """Handle signals in this block. With `defer`, the first one is raised only by `check`."""
        if threading.current_thread() is not threading.main_thread():
            yield
            return
        # Under `nohup`, a hang-up is to be ignored.
        ignored = signal.getsignal(signal.SIGHUP) == signal.SIG_IGN
        wanted = (number for number in _SIGNALS if not (ignored and number == signal.SIGHUP))
        previous = {number: signal.signal(number, self._handle) for number in wanted}
        was_deferring, self._deferring = self._deferring, defer
        try:
            yield
        finally:
            self._deferring = was_deferring
            for number, handler in previous.items():
                signal.signal(number, handler)

    def check(self) -> None:
        """Raise `Interrupted` if a signal has arrived."""
        if self._received:
            raise Interrupted(self._received)

    def _handle(self, number: int, frame: FrameType | None) -> None:
        first, self._received = self._received is None, number
        if not (first and self._deferring):
            raise Interrupted(number)
