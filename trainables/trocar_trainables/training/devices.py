"""Keeping work on the CPU away from the GPU."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any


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
