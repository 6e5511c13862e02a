"""Ending a private cluster's processes and removing its files, even if the driver is killed.

Ray's daemons die with the driver, but their agents stay behind. So the driver runs this file as a
separate process, which waits for the driver's end of a pipe to close and then cleans up.
"""

import shutil
import signal
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

import psutil


@contextmanager
def cleaning_up(scratch: str) -> Iterator[Callable[[], None]]:
    """Remove the folder `scratch` when the block ends, and kill the processes registered in it.

    Yields a function that registers all child processes started since the block began.
    """
    command = [sys.executable, "-P", __file__, scratch]
    with subprocess.Popen(command, bufsize=0, stdin=subprocess.PIPE, start_new_session=True) as own:
        others = set(psutil.Process().children(recursive=True))

        def send(line: str) -> None:
            # Whatever has killed the cluster may have killed that process too.
            with suppress(BrokenPipeError):
                own.stdin.write(f"{line}\n".encode())  # type: ignore[union-attr]

        def register_processes() -> None:
            started = set(psutil.Process().children(recursive=True)) - others
            send(" ".join(str(process.pid) for process in started))

        try:
            yield register_processes
        finally:
            # Closing alone would go unnoticed if a forked child still held the pipe.
            send("done")
            own.send_signal(signal.SIGCONT)


def _clean_up(scratch: str) -> None:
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
    # Slurm sends this to all of a job's processes.
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    _clean_up(sys.argv[1])
