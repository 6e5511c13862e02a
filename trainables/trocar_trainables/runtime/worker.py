"""The process that runs a leg: its watchdog, its output, and the GPU memory that it needs."""

import faulthandler
import os
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from trocar_trainables.storage.objects import Objects

_STACKS, _OUTPUT = "hang.txt", "output.log"

_CONTEXT = 600 << 20
"""The CUDA context takes about this many bytes, outside PyTorch's allocator."""


@contextmanager
def watchdog(trial: Objects, seconds: float) -> Iterator[Callable[[], None]]:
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

    with trial.local(_STACKS).open("w") as stacks:
        heartbeat()
        try:
            yield heartbeat
        finally:
            faulthandler.cancel_dump_traceback_later()
            trial.delete(_STACKS)


def collect_hang(trial: Objects) -> str:
    """The stacks that a trial's watchdog left, once; empty if it did not fire."""
    stacks = trial.read(_STACKS) or b""
    trial.delete(_STACKS)
    return stacks.decode()


def send_output_to(trial: Objects) -> None:
    """Append all output to the trial's log. If that cannot be written, the leg finds out why.

    The file descriptors are redirected, to catch native code and earlier legs' log handlers too.
    """
    with suppress(OSError):
        trial.local().mkdir(exist_ok=True)
        with trial.local(_OUTPUT).open("ab") as log:
            for descriptor, stream in ((1, sys.stdout), (2, sys.stderr)):
                stream.flush()
                os.dup2(log.fileno(), descriptor)


def last_output(trial: Objects) -> str:
    """The end of what a trial printed, which is where a crash in native code leaves its stack."""
    with suppress(OSError):
        return (trial.read(_OUTPUT, last=8000) or b"").decode(errors="replace")
    return ""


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
