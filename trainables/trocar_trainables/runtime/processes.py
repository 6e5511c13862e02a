"""Forking a process, and ending all that it has started."""

import ctypes
import os
import signal
import sys
import time
import traceback
from collections.abc import Callable
from contextlib import suppress

import psutil

_GRACE, _LONGEST_WAIT = 3, 60
"""The seconds after SIGTERM at which a process is killed, and at which it is given up on."""

# The options' numbers in Linux's prctl.h.
_PARENT_DEATH_SIGNAL, _CHILD_SUBREAPER = 1, 36


def fork(run: Callable[[], None]) -> int:
    """Call `run` in a copy of this process, which then exits. Returns the copy's id."""
    _flush()
    if pid := os.fork():
        return pid
    code = 1
    try:
        run()
        code = 0
    except BaseException:
        traceback.print_exc()
    finally:
        _flush()
        os._exit(code)


def _flush() -> None:
    for stream in (sys.stdout, sys.stderr):
        # The user's code may have closed or replaced it.
        with suppress(Exception):
            stream.flush()


def die_with_parent() -> None:
    _prctl(_PARENT_DEATH_SIGNAL, signal.SIGKILL)


def adopt_orphans() -> None:
    """Keep every process that this one starts among its descendants, even a daemon."""
    _prctl(_CHILD_SUBREAPER, 1)


def _prctl(option: int, value: int) -> None:
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(option, value, 0, 0, 0)


def descendants() -> list[psutil.Process]:
    """Those of this process that still run. A process group would miss torchrun's workers."""
    alive = []
    for process in psutil.Process().children(recursive=True):
        with suppress(psutil.Error):
            alive += [process] * (process.status() != psutil.STATUS_ZOMBIE)
    return alive


def end_descendants() -> None:
    """Ask each to end, even a frozen one, and kill those that do not."""
    began, asked = time.monotonic(), set[psutil.Process]()
    while (alive := descendants()) and (waited := time.monotonic() - began) < _LONGEST_WAIT:
        for process in alive:
            with suppress(psutil.Error):
                if waited > _GRACE:
                    process.kill()
                elif process not in asked:
                    process.terminate()
                    process.resume()
        asked.update(alive)
        time.sleep(0.002 + waited / 10)


def describe_exit(code: int) -> str:
    """As in `exited with code 1`. A negative code is a signal's number."""
    if code >= 0:
        return f"exited with code {code}"
    hint = " Was it out of memory?" * (code == -signal.SIGKILL)
    return f"was ended by signal {-code} ({signal.strsignal(-code)}).{hint}".rstrip(".")
