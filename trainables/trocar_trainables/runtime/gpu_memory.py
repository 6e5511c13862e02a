"""Measuring the GPU memory that a leg needs, by which trials are packed onto shared GPUs."""

import sys

_CONTEXT = 600 << 20
"""The CUDA context takes about this many bytes, outside PyTorch's allocator."""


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
