"""The process that runs a leg: its watchdog, its output, and the GPU memory that it needs."""

import faulthandler
import os
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass

from trocar_trainables.storage.client import is_waiting
from trocar_trainables.storage.objects import Objects

Heartbeat = Callable[[], None]

DRIVER = "driver.txt"
"""Among a sweep's files, it names the driver. A worker that sees it sees the home."""
OUTPUT_LOG = "output.log"
_SENDING_SECONDS = 60

_CONTEXT = 600 << 20
"""The CUDA context takes about this many bytes, outside PyTorch's allocator."""


@dataclass(frozen=True)
class Logs:
    """What a trial prints, and the stacks that one of its legs leaves if it hangs."""

    trial: Objects
    stacks: str
    """The key of the latter."""

    def take_output(self) -> None:
        """Append all output to the trial's log. If that cannot be written, the leg finds out why.

        The file descriptors are redirected, to catch native code and earlier legs' log handlers.
        """
        with suppress(OSError), self.trial.fetch(OUTPUT_LOG).open("ab") as log:
            for descriptor, stream in ((1, sys.stdout), (2, sys.stderr)):
                stream.flush()
                os.dup2(log.fileno(), descriptor)

    def send(self) -> None:
        """Call this on the leg's node."""
        for key in (OUTPUT_LOG, self.stacks):
            with suppress(OSError):
                if self.trial.local(key).stat().st_size:
                    self.trial.send(key)

    def collect(self) -> tuple[str, str]:
        """For the driver: the stacks if the leg hung, and the end of the output.

        That is where a crash in native code leaves its stack.
        """
        texts = [b"", b""]
        with suppress(OSError):
            texts = [self.trial.read(self.stacks) or b"", self.trial.read(OUTPUT_LOG, 8000) or b""]
            self.trial.delete(self.stacks)
        return texts[0].decode(errors="replace"), texts[1].decode(errors="replace")


def pulse_seconds(timeout: float) -> float:
    """How often a leg with this timeout tells its driver that its process still runs."""
    return min(10, timeout / 4)


@contextmanager
def watchdog(logs: Logs, seconds: float, pulse: Callable[[], object]) -> Iterator[Heartbeat]:
    """Yield a heartbeat. After `seconds` without one, write every thread's stack and exit.

    The timer is a C thread, so it fires even if the hang is in native code that holds the GIL. It
    cannot fire in a frozen process, which the driver notices by the end of the calls to `pulse`.
    """
    interval = min(1.0, seconds / 10)
    armed, ended = -interval, threading.Event()

    def heartbeat() -> None:
        nonlocal armed
        if (now := time.monotonic()) - armed >= interval:
            armed = now
            faulthandler.dump_traceback_later(seconds + interval, exit=True, file=stacks)

    def keep_pulse() -> None:
        while not ended.wait(pulse_seconds(seconds)):
            pulse()
            if is_waiting():
                heartbeat()

    def keep_sending() -> None:
        while not ended.wait(_SENDING_SECONDS):
            logs.send()

    with (file := logs.trial.local(logs.stacks)).open("w") as stacks:
        heartbeat()
        (pulsing := threading.Thread(target=keep_pulse, daemon=True)).start()
        if logs.trial.is_remote:
            threading.Thread(target=keep_sending, daemon=True).start()
        try:
            yield heartbeat
        finally:
            ended.set()
            pulsing.join()
            faulthandler.cancel_dump_traceback_later()
            with suppress(OSError):
                file.unlink()


def uses_cuda() -> bool:
    """False while work is confined to the CPU, where PyTorch would find no device to ask about."""
    torch = sys.modules.get("torch")
    return bool(torch and torch.cuda.is_initialized() and torch.cuda.is_available())


class MemoryGauge:
    """The most memory that PyTorch has reserved, without the spikes of cuDNN's tuning.

    When cuDNN first meets a shape, it tries its algorithms in gigabytes of workspace, which PyTorch
    then gives back. Other memory stays reserved after use. So in a leg's first epoch, the gauge
    looks at what is reserved between batches, and only in later ones at the peak.
    """

    def __init__(self) -> None:
        self._is_tuning = True
        self._most = 0

    def sample(self) -> None:
        """Call this between batches."""
        if self._is_tuning and uses_cuda():
            self._most = max(self._most, sys.modules["torch"].cuda.memory_reserved())

    def read(self) -> float:
        """Call this after each epoch. Returns a share of the device."""
        if not uses_cuda():
            return 0
        cuda = sys.modules["torch"].cuda
        if self._is_tuning:
            self.sample()
            cuda.reset_peak_memory_stats()
            self._is_tuning = False
        self._most = max(self._most, cuda.max_memory_reserved())
        return float((self._most + _CONTEXT) / cuda.mem_get_info()[1])
