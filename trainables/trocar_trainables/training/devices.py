"""Training on a CPU: keeping away from the GPU, and keeping memory from step to step."""

import ctypes
import platform
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

# The options' numbers in glibc's malloc.h.
_TRIM_THRESHOLD, _TOP_PAD, _MMAP_MAX = -1, -2, -4
_THREAD_HEAP = 64 << 20


@contextmanager
def confined_to(device: str) -> Iterator[None]:
    """In this block, PyTorch sees no GPU if `device` is the CPU.

    Its optimisers and its exporter start CUDA whenever they see one, and crash if that fails.
    `CUDA_VISIBLE_DEVICES` would not do, as CUDA reads it only once in the caller's process.
    """
    cuda: Any = sys.modules.get("torch.cuda")
    if device != "cpu" or cuda is None:
        yield
        return
    is_available, cuda.is_available = cuda.is_available, lambda: False
    try:
        yield
    finally:
        cuda.is_available = is_available


def keep_freed_memory() -> None:
    """From now on this process reuses the memory of freed tensors, as PyTorch does on a GPU.

    Otherwise glibc returns it to the system, and each step faults its pages in again. What an
    earlier trial left is returned now. This cannot be undone, so it is only for processes that
    trocar owns: the command line's, and Ray's workers.
    """
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.malloc_trim(0)
        libc.mallopt(_MMAP_MAX, 0)
        libc.mallopt(_TRIM_THRESHOLD, 2**31 - 1)
        # Threads other than the main one have heaps of a fixed size, which only this keeps.
        libc.mallopt(_TOP_PAD, _THREAD_HEAP)
