"""Why a leg ended early, in a form that travels between processes."""

import re
import traceback
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from trocar_trainables.errors import InputError
from trocar_trainables.storage.disk import is_full, says_disk_full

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


class ScriptError(Exception):
    """A script has failed, in a process of its own."""

    def __init__(self, failure: "Failure") -> None:
        self.failure = failure


@dataclass(frozen=True)
class Failure:
    kind: Literal["diverged", "error", "gpu_memory", "disk_full", "home"]
    """With "home", the worker cannot reach the home, which is no fault of the trial's."""
    cause: str
    traceback: str = ""
    signature: str = ""
    """Equal for the same error in different trials, whose messages may hold different values."""

    @property
    def is_bad_input(self) -> bool:
        return self.signature.startswith(InputError.__name__)

    @property
    def is_exception(self) -> bool:
        """Whether `traceback` is Python's, and not a dump of stacks or of output."""
        return self.traceback.startswith(("Traceback", "  + Exception"))

    @staticmethod
    def of(error: BaseException, directory: Path) -> "Failure":
        if isinstance(error, ScriptError):
            return error.failure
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
        # Native writers, PyTorch's among them, raise their own errors and drop the error number.
        if says_disk_full(error) or is_full(directory):
            return Failure("disk_full", *details)
        if _GPU_FULL.search(cause):
            return Failure("gpu_memory", *details)
        return Failure("error", *details)

    @staticmethod
    def of_script(cause: str, output: str, signature: str) -> "Failure":
        """For a script that has left no exception, but only the end of its `output`."""
        details = cause, f"The end of its output:\n{output}", re.sub(r"[\d.]+", "", signature)
        if says_disk_full(cause):
            return Failure("disk_full", *details)
        return Failure("gpu_memory" if _GPU_FULL.search(output) else "error", *details)
