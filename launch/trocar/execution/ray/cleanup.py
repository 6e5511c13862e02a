"""Clearing up after a private cluster, even when its driver is killed outright.

Ray's daemons die with the driver, but their agents stay behind, retrying the dead ones. The janitor
is this file run as a script. It waits for the driver's end of a pipe to close.
"""

import shutil
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

import psutil


@contextmanager
def cleaning_up(scratch: str) -> Iterator[Callable[[], None]]:
    """Yield a function that hands over the processes started since. They end with the block."""
    command = [sys.executable, "-P", __file__, scratch]
    with subprocess.Popen(command, stdin=subprocess.PIPE, text=True, start_new_session=True) as own:
        others = set(psutil.Process().children(recursive=True))

        def hand_over() -> None:
            started = set(psutil.Process().children(recursive=True)) - others
            print(*(process.pid for process in started), file=own.stdin, flush=True)

        try:
            yield hand_over
        finally:
            # Closing alone would go unnoticed if a forked child still held the pipe.
            print("done", file=own.stdin, flush=True)


def _clear_up(scratch: str) -> None:
    processes = []
    while (line := sys.stdin.readline()) not in ("", "done\n"):
        for pid in line.split():
            with suppress(psutil.NoSuchProcess):
                # This remembers the start time, so a pid that is reused later is left alone.
                processes.append(psutil.Process(int(pid)))
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.kill()
    shutil.rmtree(scratch, ignore_errors=True)


if __name__ == "__main__":
    _clear_up(sys.argv[1])
