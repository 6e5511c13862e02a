"""Making the mirror's calls to MLflow: in this process, or in a second one when they are many.

MLflow's client needs milliseconds of Python for each call, for which the driver would have to wait.
"""

import signal
import subprocess
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from multiprocessing.connection import Connection, Pipe
from queue import SimpleQueue
from typing import Any, TypeVar, cast

from mlflow.exceptions import MlflowException

AT_ONCE = 4
"""The most requests that a server is sent at one time."""

Target = TypeVar("Target")


class Courier:
    """`check` precedes each call, and raises if this command may no longer write to MLflow."""

    def __init__(self, check: Callable[[], None]) -> None:
        self.check = check
        self.process: subprocess.Popen[bytes] | None = None
        self._idle: SimpleQueue[Connection] = SimpleQueue()

    def start(self) -> None:
        """Make all further calls in the second process, which ends with this one."""
        pipes = [Pipe() for _ in range(AT_ONCE)]
        handles = [theirs.fileno() for _, theirs in pipes]
        command = [sys.executable, "-P", "-m", __name__, *map(str, handles)]
        silent: dict[str, Any] = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.DEVNULL)
        self.process = subprocess.Popen(command, pass_fds=handles, process_group=0, **silent)
        for ours, theirs in pipes:
            theirs.close()
            self._idle.put(ours)

    def close(self) -> None:
        """Make all further calls in this process."""
        if self.process:
            self.process.kill()
            self.process.wait()
        self.process, self._idle = None, SimpleQueue()

    def call(self, function: Callable[..., Any], /, *arguments: Any, **options: Any) -> Any:
        self.check()
        if not self.process:
            return function(*arguments, **options)
        pipe = self._idle.get()
        try:
            pipe.send(partial(function, *arguments, **options))
            result, error = pipe.recv()
        except (EOFError, OSError):
            raise ConnectionError("the process that sends them has ended.") from None
        finally:
            self._idle.put(pipe)
        if error:
            raise error
        return result

    def carrying(self, target: Target) -> Target:
        """A stand-in for an object, whose methods go through `call`."""
        return cast(Target, _StandIn(self, target))


class _StandIn:
    def __init__(self, courier: Courier, target: object) -> None:
        self._courier, self._target = courier, target

    def __getattr__(self, name: str) -> Any:
        member = getattr(self._target, name)
        return partial(self._courier.call, member) if callable(member) else member


def _serve(pipe: Connection) -> None:
    with suppress(EOFError, OSError), pipe:
        while call := pipe.recv():
            try:
                pipe.send((call(), None))
            except Exception as error:
                # Not every error survives pickling.
                plain = MlflowException(str(error))
                plain.error_code = getattr(error, "error_code", plain.error_code)
                pipe.send((None, plain))


if __name__ == "__main__":
    # Slurm signals every process of a job, and the driver then still has runs to close.
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    threads = [threading.Thread(target=_serve, args=[Connection(int(n))]) for n in sys.argv[1:]]
    for step in (threading.Thread.start, threading.Thread.join):
        for thread in threads:
            step(thread)
