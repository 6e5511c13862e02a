"""Keeping a training step's memory for the next step, on a CPU."""

import ctypes
import platform

# The options' numbers in glibc's malloc.h.
_TRIM_THRESHOLD, _TOP_PAD, _MMAP_MAX = -1, -2, -4
_THREAD_HEAP = 64 << 20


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
