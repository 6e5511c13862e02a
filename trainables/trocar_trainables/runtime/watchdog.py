"""Ending a process that has hung."""

import faulthandler
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

_STACKS = "hang.txt"


@contextmanager
def watchdog(directory: Path, seconds: float) -> Iterator[Callable[[], None]]:
    """Yield a heartbeat. After `seconds` without one, write every thread's stack and exit.

    The timer is a C thread, so it fires even if the hang is in native code that holds the GIL.
    """
    interval = min(1.0, seconds / 10)
    armed = -interval

    def heartbeat() -> None:
        nonlocal armed
        if (now := time.monotonic()) - armed >= interval:
            armed = now
            faulthandler.dump_traceback_later(seconds + interval, exit=True, file=stacks)

    with (directory / _STACKS).open("w") as stacks:
        heartbeat()
        try:
            yield heartbeat
        finally:
            faulthandler.cancel_dump_traceback_later()
            (directory / _STACKS).unlink(missing_ok=True)


def collect_hang(directory: Path) -> str:
    """The stacks that a watchdog left in a folder, once; empty if it did not fire."""
    path = directory / _STACKS
    stacks = path.read_text(encoding="utf-8") if path.exists() else ""
    path.unlink(missing_ok=True)
    return stacks
