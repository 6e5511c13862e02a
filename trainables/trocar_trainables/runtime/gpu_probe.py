"""Finding out whether PyTorch can compute on this machine's GPU, and if not, why."""

import ctypes
import re

import torch
import torch.nn.functional as F

from trocar_trainables.errors import InputError

_DRIVER = "libcuda.so.1"


def probe_gpu() -> str:
    """Run a convolution and a matrix product on the GPU, and return its description.

    Raises:
        InputError: With the cause and the remedy, if that fails.
    """
    try:
        torch.cuda.init()
        name, (major, minor) = torch.cuda.get_device_name(), torch.cuda.get_device_capability()
    except Exception as error:
        raise InputError(_why_cuda_does_not_start(error)) from None
    card, built = f"{name} (sm_{major}{minor})", torch.cuda.get_arch_list()
    oldest = min(map(int, re.findall(r"(?:sm|compute)_(\d+)", " ".join(built))), default=0)
    if 10 * major + minor < oldest:
        raise InputError(
            f"{card} is too old for PyTorch {torch.__version__}, which needs sm_{oldest} or later. "
            "Use a newer card, or a PyTorch that was built for this one."
        )
    try:
        # Small whole numbers, so that the result is exact in any arithmetic.
        ones = torch.ones(8, 8, 3, 3, device="cuda")
        sums = F.conv2d(ones, ones).flatten(1)
        if (result := round((sums @ sums).mean().item())) != 8 * 72**2:
            raise ArithmeticError(f"it gave {result} for {8 * 72**2}")
    except Exception as error:
        raise InputError(
            f"{card} cannot run a kernel: {_first_line(error)} PyTorch {torch.__version__} was "
            f"built for {', '.join(built)}. Check the card and its free memory with `nvidia-smi`."
        ) from None
    return card


def _why_cuda_does_not_start(error: Exception) -> str:
    if not torch.backends.cuda.is_built():
        return f"PyTorch {torch.__version__} was built without CUDA. Install a build that has it."
    try:
        ctypes.CDLL(_DRIVER)
    except OSError:
        return (
            f"NVIDIA's driver library, {_DRIVER}, is missing. Install the driver, or add its "
            "folder to LD_LIBRARY_PATH. A container needs NVIDIA's container toolkit."
        )
    return (
        f"CUDA does not start: {_first_line(error)} PyTorch {torch.__version__} needs a driver "
        f"for CUDA {torch.version.cuda}. Check the driver and the card with `nvidia-smi`."
    )


def _first_line(error: Exception) -> str:
    return str(error).partition("\n")[0].rstrip(".") + "."
