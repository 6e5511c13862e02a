"""Why a leg ended early, in a form that travels between processes."""

import errno
import shutil
import traceback
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from trocar_trainables.errors import InputError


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
        if name == "OutOfMemoryError" or ("CUDA" in cause and "out of memory" in cause):
            return Failure("gpu_memory", *details)
        return Failure("error", *details)


def is_disk_full(error: BaseException | None, directory: Path) -> bool:
    while error:
        if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
            return True
        error = error.__cause__ or error.__context__
    # Native writers, PyTorch's among them, raise their own errors and drop the error number.
    return directory.exists() and shutil.disk_usage(directory).free < 1 << 16
