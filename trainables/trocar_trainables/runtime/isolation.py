"""Running a leg of the user's code on the main thread of a process that nothing else has used.

    worker ── fork server ── guard ── leg ── the script, if it has one

The fork server has imported the libraries, and none of the user's code, whose top level may start
CUDA or threads that a fork would break. The guard ends all that the leg has started, once the leg
or its worker is gone.
"""

import faulthandler
import gc
import json
import os
import pkgutil
import signal
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from multiprocessing.connection import Connection, Pipe

import psutil
import pydantic

from trocar_trainables.environment import environment
from trocar_trainables.runtime import processes
from trocar_trainables.runtime.leg import Leg, Progress, Report
from trocar_trainables.runtime.worker import uses_cuda

_SERVE = f"import sys; sys.path[:] = sys.argv[2:]; from {__name__} import serve; serve()"
_SMALL = 1 << 30
"""Only a process of at most this many bytes may still be saving when the next leg begins."""


class ForkedLeg:
    """A leg that runs in a process of its own."""

    def __init__(self, link: Connection, lifeline: Connection, group: int) -> None:
        self._link, self._lifeline, self._group = link, lifeline, group
        self.death: str | None = "its process ended"
        """Once it is over: what became of its process, or None if the leg came to its end."""

    def fileno(self) -> int:
        """Readable when `pass_on` has something to do."""
        return (self._lifeline if self._link.closed else self._link).fileno()

    def pass_on(self, report: Report) -> bool:
        """Wait for the leg's next message, and report it. Returns False once the leg is over."""
        if self._link.closed:
            with self._lifeline, suppress(EOFError, OSError):
                code = self._lifeline.recv()
                self.death = self.death and f"its process {processes.describe_exit(code)}"
            return False
        try:
            progress: Progress | None = self._link.recv()
        except (EOFError, OSError):
            self._link.close()
            return True
        if progress is None:
            self.death = None
        else:
            answer = report(progress)
            if progress.waits:
                with suppress(OSError):
                    self._link.send(answer)
        return True

    def stop(self, at_once: bool = False) -> None:
        """Tell its guard to end it, and wake the guard if it is stopped. See also `wait`."""
        with suppress(OSError):
            self._lifeline.send(at_once)
            os.killpg(self._group, signal.SIGCONT)

    def wait(self) -> None:
        with suppress(OSError):
            self._lifeline.poll(None)


class ForkServer:
    """Starts legs. `variables` are defaults for their environment."""

    def __init__(self, variables: Mapping[str, str] | None = None) -> None:
        self._variables = dict(variables or {})
        self._process: subprocess.Popen[bytes] | None = None

    def start(self, leg: Leg, device: str) -> ForkedLeg:
        if self._process is None or self._process.poll() is not None:
            self._process = self._launch(leg.libraries or ())
        (link, their_link), (lifeline, their_lifeline) = Pipe(), Pipe()
        # If the server has just died, the leg counts as one that has lost its worker.
        with their_link, their_lifeline, suppress(OSError):
            socket.send_fds(self._requests, [b"."], [their_link.fileno(), their_lifeline.fileno()])
        with suppress(OSError):
            link.send((leg, device))
        return ForkedLeg(link, lifeline, self._process.pid)

    def _launch(self, libraries: Sequence[str]) -> subprocess.Popen[bytes]:
        self._requests, theirs = socket.socketpair()
        with theirs:
            return subprocess.Popen(
                [sys.executable, "-c", _SERVE, json.dumps(libraries), *map(str, sys.path)],
                stdin=theirs.fileno(),
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                env=self._variables | os.environ,
                start_new_session=True,
            )

    def close(self) -> None:
        if self._process:
            self._requests.close()
            self._process.kill()
            self._process.wait()


def serve() -> None:
    """The fork server's program. A request on its standard input is a leg's two connections."""
    _import_libraries(json.loads(sys.argv[1]))
    requests = socket.socket(fileno=os.dup(0))
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    # A collection in a fork would touch, and so copy, every page of the libraries' objects.
    gc.freeze()
    signal.pthread_sigmask(signal.SIG_SETMASK, [])
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    while descriptors := socket.recv_fds(requests, 1, 2)[1]:
        for descriptor in descriptors:
            os.set_inheritable(descriptor, False)
        with Connection(descriptors[0]) as link, Connection(descriptors[1]) as lifeline:
            processes.fork(partial(_guard, requests, link, lifeline))


def _import_libraries(names: list[str]) -> None:
    # Otherwise a library that only asks whether there is a GPU keeps all forks from using it.
    with environment({"PYTORCH_NVML_BASED_CUDA_CHECK": "1"}):
        for name in ["numpy.random", *names]:
            # The leg imports it again, and reports the error.
            with suppress(Exception):
                pkgutil.resolve_name(name)
    # A process's first model takes 40 ms, for pydantic's imports and its search for plug-ins.
    pydantic.create_model("Params", number=(float, 0))
    if (torch := sys.modules.get("torch")) and torch.cuda.is_initialized():
        os.execv(sys.executable, [sys.executable, "-c", _SERVE, "[]", *sys.argv[2:]])


def _guard(requests: socket.socket, link: Connection, lifeline: Connection) -> None:
    requests.close()
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    processes.adopt_orphans()
    leg = processes.fork(partial(_run, link, lifeline))
    link.close()

    def end_with_worker() -> None:
        first = signal.SIGTERM
        with suppress(EOFError, OSError):
            first = signal.SIGKILL if lifeline.recv() else first
        # After SIGTERM the leg ends its own script, which has its time to clean up.
        for number in (first, signal.SIGKILL):
            with suppress(ProcessLookupError):
                os.kill(leg, number)
            time.sleep(processes.GRACE + 1)

    threading.Thread(target=end_with_worker, daemon=True).start()
    while (ended := os.wait())[0] != leg:
        pass
    processes.end_descendants()
    with suppress(OSError):
        lifeline.send(os.waitstatus_to_exitcode(ended[1]))


def _run(link: Connection, lifeline: Connection) -> None:
    def report(progress: Progress) -> int:
        if progress.is_saving and (uses_cuda() or psutil.Process().memory_info().rss > _SMALL):
            # The next leg could run short of the memory that this one still holds.
            progress = replace(progress, is_saving=False)
        link.send(progress)
        return int(link.recv()) if progress.waits else 0

    def run() -> None:
        leg.run_in_worker(device, report)
        link.send(None)

    lifeline.close()
    processes.die_with_parent()
    faulthandler.enable()
    sys.stdout.reconfigure(line_buffering=True)  # type: ignore[union-attr]
    leg, device = link.recv()
    processes.run_as_program(run)
