"""`torch.cuda` for the emulated card. What is not replaced here fails for want of a driver."""

import ctypes
import threading
import warnings
from contextlib import nullcontext
from functools import partial
from types import SimpleNamespace

import torch
from torch.optim import optimizer
from torch.utils import _foreach_utils

from tests.gpu.emulation.card import DEVICE, MEMORY, card
from tests.gpu.emulation.tensors import OnCard, Rules

PROPERTIES = SimpleNamespace(name="emulated GPU", major=8, minor=0, total_memory=MEMORY)
_KERNELS = torch.library.Library("aten", "IMPL")


class Event:
    def __init__(self):
        self._launched = card.launched

    def synchronize(self):
        """With later work in its queue, the card does not idle, so that counts as no wait."""
        card.finish(self._launched)
        if self._launched == card.launched:
            card.wait()


class Stream:
    device = DEVICE

    def __init__(self, device=None):
        pass

    def synchronize(self):
        card.wait()

    def record_event(self):
        return Event()


def install(library):
    ctypes.CDLL(str(library))
    replacements = {
        "_lazy_init": lambda: None,
        "is_available": lambda: True,
        "is_initialized": lambda: True,
        "is_current_stream_capturing": lambda: False,
        "device_count": lambda: 1,
        "current_device": lambda: 0,
        "get_device_properties": lambda device=None: PROPERTIES,
        "Stream": Stream,
        "current_stream": Stream,
        "stream": nullcontext,
        "synchronize": lambda device=None: card.wait(),
        "set_sync_debug_mode": lambda mode: setattr(card, "warns", mode == "warn"),
        # Random numbers come from the CPU's generator, and nothing is cached.
        "manual_seed_all": lambda seed: None,
        "empty_cache": lambda: None,
        "mem_get_info": lambda device=None: (MEMORY - card.used, MEMORY),
        "memory_allocated": partial(_statistic, "used"),
        "memory_reserved": partial(_statistic, "used"),
        "max_memory_allocated": partial(_statistic, "peak"),
        "max_memory_reserved": partial(_statistic, "peak"),
        "reset_peak_memory_stats": lambda device=None: setattr(card, "peak", card.used),
        "set_per_process_memory_fraction": lambda share: setattr(card, "limit", share * MEMORY),
    }
    for name, replacement in replacements.items():
        assert hasattr(torch.cuda, name), name
        setattr(torch.cuda, name, replacement)
    # `Module.to` otherwise assigns to `.data`, which cannot change a parameter's class.
    torch.__future__.set_swap_module_params_on_conversion(True)
    # Optimisers choose their default kernels on CUDA only for the classes in these lists.
    optimizer._foreach_supported_types.append(OnCard)
    _foreach_utils._foreach_supported_types.append(OnCard)

    with warnings.catch_warnings(action="ignore"):  # PyTorch warns of any kernel that is replaced.
        _KERNELS.impl("_thnn_fused_lstm_cell", _lstm_cell, "AutogradCUDA")

    start = threading.Thread._bootstrap_inner
    threading.Thread._bootstrap_inner = lambda thread: (_enter_thread(), start(thread))
    _enter_thread()


def _statistic(name, device=None):
    """PyTorch finds no current device while `torch.cuda.is_available()` is false."""
    if torch.cuda._get_device_index(device, optional=True) != DEVICE.index:
        raise RuntimeError("invalid argument to memory_allocated")
    return getattr(card, name)


def _lstm_cell(from_input, from_hidden, cell, input_bias, hidden_bias):
    """This operator has only a CUDA kernel."""
    gates = from_input + from_hidden + input_bias + hidden_bias
    admit, keep, candidate, emit = gates.chunk(4, dim=1)
    cell = keep.sigmoid() * cell + admit.sigmoid() * candidate.tanh()
    return emit.sigmoid() * cell.tanh(), cell, gates


def _enter_thread():
    """PyTorch keeps these settings for each thread."""
    Rules().__enter__()
    # `torch.tensor(..., device="cuda")` otherwise copies where no dispatch mode sees it.
    torch._C._set_only_lift_cpu_tensors(True)
    # Autograd's own threads would not survive a fork.
    torch.autograd.set_multithreading_enabled(False)
