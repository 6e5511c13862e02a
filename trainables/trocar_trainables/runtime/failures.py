"""Why a leg ended early, in a form that travels between processes."""

import errno
import math
import os
import re
import traceback
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from trocar_trainables.errors import InputError

FULL = 1 << 16
"""A disk with fewer free bytes than this is full."""
_DISK_FULL = ("No space left on device", "Disk quota exceeded", "database or disk is full")
_GPU_FULL = re.compile(
    r"^OutOfMemoryError|CUDA.*out of memory|CU(BLAS|DNN|SOLVER|SPARSE)_STATUS_ALLOC_FAILED"
    r"|CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED"
    # PyTorch passes over each way to convolve whose workspace does not fit, and then says this.
    r"|unable to find an engine to execute|Unable to find a valid cuDNN algorithm",
    re.DOTALL,
)
"""cuBLAS and cuDNN also allocate outside PyTorch's allocator, and fail in their own words."""


class DivergedError(Exception):
    """A loss or an objective is no longer finite."""


@dataclass(frozen=True)
class Failure:
    kind: Literal["diverged", "error", "gpu_memory", "disk_full"]
    cause: str
    traceback: str = ""
    signature: str = ""
    """Equal for the same error in different trials, whose messages may hold different values."""

    @property
    def is_bad_input(self) -> bool:
        return self.signature.startswith(InputError.__name__)

    @staticmethod
    def of(error: BaseException, directory: Path) -> "Failure":
        if isinstance(error, DivergedError):
            return Failure("diverged", str(error))
        name = type(error).__name__
        cause = str(error) if isinstance(error, InputError) else f"{name}: {error}"
        raised = traceback.extract_tb(error.__traceback__)[-1]
        details = (
            cause[:2000],
            "".join(traceback.format_exception(error))[-20_000:],
            f"{name} {raised.filename}:{raised.lineno}",
        )
        if is_disk_full(error, directory):
            return Failure("disk_full", *details)
        if _GPU_FULL.search(cause):
            return Failure("gpu_memory", *details)
        return Failure("error", *details)


def is_disk_full(error: BaseException, directory: Path) -> bool:
    # Native writers, PyTorch's among them, raise their own errors and drop the error number.
    return says_disk_full(error) or free_bytes(directory) < FULL


def says_disk_full(error: BaseException | str | None) -> bool:
    """Whether a message, an error, or an error that led to it reports a full disk or quota."""
    seen = set()
    while error is not None and id(error) not in seen:
        seen.add(id(error))
        if any(words in str(error) for words in _DISK_FULL):
            return True
        if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
            return True
        error = None if isinstance(error, str) else error.__cause__ or error.__context__
    return False


def free_bytes(path: Path) -> float:
    """On the disk that holds or would hold `path`: 0 if it has no inode left, inf if unknown."""
    for folder in (path, *path.parents):
        with suppress(OSError):
            disk = os.statvfs(folder)
            if not disk.f_blocks or disk.f_flag & os.ST_RDONLY:
                break
            return 0 if disk.f_files and not disk.f_favail else disk.f_bavail * disk.f_frsize
    return math.inf
