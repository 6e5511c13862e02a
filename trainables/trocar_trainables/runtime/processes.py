"""Forking a process, and ending all that it has started."""

import atexit
import ctypes
import gc
import os
import signal
import sys
import threading
import time
import traceback
from collections.abc import Callable
from contextlib import suppress
from functools import partial

import psutil

GRACE, _LONGEST_WAIT = 3, 60
"""The seconds after SIGTERM at which a process is killed, and at which it is given up on."""
_EXIT_SECONDS = 20
"""How long the user's threads and exit handlers may take."""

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


class _Stopped(BaseException):
    """SIGTERM has arrived."""


def run_as_program(run: Callable[[], None]) -> None:
    """Call the user's code in a fork, and then do what Python would at its exit, as loggers need.

    SIGTERM first unwinds the code, so that it closes its files and runs its `finally` blocks.
    """

    def stop(*_: object) -> None:
        raise _Stopped

    reset = partial(signal.signal, signal.SIGTERM, signal.SIG_DFL)
    os.register_at_fork(after_in_child=reset)
    signal.signal(signal.SIGTERM, stop)
    was_stopped = True
    with suppress(_Stopped):
        run()
        was_stopped = False
    reset()
    signal.alarm(_EXIT_SECONDS)
    gc.collect()
    threading._shutdown()  # type: ignore[attr-defined]  # noqa: SLF001
    atexit._run_exitfuncs()  # noqa: SLF001
    if was_stopped:
        _flush()
        signal.raise_signal(signal.SIGTERM)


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
                if waited > GRACE:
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
