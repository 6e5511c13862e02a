"""Running checks one after another, and printing a row for each."""

import multiprocessing
import sys
import tempfile
import time
import traceback
from collections.abc import Callable, Generator, Mapping, Sequence
from contextlib import closing
from multiprocessing.connection import Connection
from pathlib import Path

Check = Callable[[Path], str]
"""Given an empty folder, it returns what it found, or raises an error.

The folder is then removed. Its parent lasts, for what the checks share.
"""
Outcome = tuple[bool, str]

_LARGEST_SHARE = 0.25
"""Of the time, for any check but the last, so that one that hangs leaves some for the others."""


class CheckError(Exception):
    """A check has failed, and its message says all."""


def run_checks(checks: Mapping[str, Check], seconds: float, essential: str = "") -> bool:
    """Print the table, and return whether all passed. Tracebacks go to standard error.

    Only a failure of the check that is named `essential` stops the others.
    """
    began = last = time.monotonic()
    width, failed = max(map(len, checks)), 0
    with (
        tempfile.TemporaryDirectory(prefix="gpu-check-") as scratch,
        closing(_outcomes(list(checks.values()), Path(scratch), seconds)) as outcomes,
    ):
        for name, (passed, found) in zip(checks, outcomes, strict=True):
            taken, last = time.monotonic() - last, time.monotonic()
            verdict = "ok" if passed else "FAILED"
            print(f"{name:{width}}  {verdict:6} {taken:4.0f} s  {found}", flush=True)
            if not passed and name == essential:
                return False
            failed += not passed
    print(f"{len(checks) - failed} of {len(checks)} passed in {last - began:.0f} s.", flush=True)
    return not failed


def _outcomes(checks: list[Check], scratch: Path, seconds: float) -> Generator[Outcome]:
    """A failure can leave CUDA unusable, so the checks after one get a new process."""
    # This process never starts CUDA, so it may fork, which saves importing PyTorch again.
    forks, deadline = multiprocessing.get_context("fork"), time.monotonic() + seconds
    while checks and time.monotonic() < deadline:
        reading, writing = forks.Pipe(duplex=False)
        worker = forks.Process(target=_work, args=(checks, scratch, writing))
        with closing(writing):
            worker.start()
        passed = True
        try:
            while checks and passed:
                left, checks = max(deadline - time.monotonic(), 0), checks[1:]
                limit = min(left, _LARGEST_SHARE * seconds) if checks else left
                passed, found = _receive(reading, limit)
                yield passed, found
        finally:
            worker.kill()
            worker.join()
    yield from [(False, "not run, as the time was up. Raise --minutes.")] * len(checks)


def _receive(reading: Connection, seconds: float) -> Outcome:
    try:
        if reading.poll(seconds):
            return reading.recv()
    except EOFError:
        return False, "its process crashed."
    return False, f"stopped after {seconds:.0f} s. Raise --minutes."


def _work(checks: Sequence[Check], scratch: Path, writing: Connection) -> None:
    for check in checks:
        try:
            with tempfile.TemporaryDirectory(dir=scratch) as own:
                found = check(Path(own))
            writing.send((True, found))
        except Exception as error:
            is_explained = isinstance(error, CheckError)
            if not is_explained:
                traceback.print_exc()
            sys.stderr.flush()
            cause = str(error) if is_explained else f"{type(error).__name__}: {error}"
            writing.send((False, cause.partition("\n")[0]))
            return
