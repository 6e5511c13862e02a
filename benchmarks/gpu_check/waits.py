"""Finding the places where the host waits for the GPU in the middle of an epoch."""

import threading
import traceback
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from torch.optim.optimizer import register_optimizer_step_post_hook

_PYTORCH = str(Path(torch.__file__).parent)


class Waits:
    """Those between two steps of one epoch. An epoch may begin and end with others."""

    def __init__(self) -> None:
        self.places: list[str] = []
        self.steps = 0
        """Those that followed another in their epoch, and so were watched."""
        self._since_step: list[str] = []
        self._epoch: tuple[int, int] | None = None

    @contextmanager
    def watching(self) -> Iterator[None]:
        """Watch this thread. Others, such as the one that fetches frames, are there to wait."""
        thread, show = threading.current_thread(), warnings.showwarning

        def notice(message: Warning | str, *details: Any) -> None:
            if "synchronizing CUDA operation" not in str(message):
                show(message, *details)
            elif threading.current_thread() is thread:
                self._since_step.append(_caller(*details[1:3]))

        with warnings.catch_warnings(), register_optimizer_step_post_hook(self._after_step):
            warnings.filterwarnings("always", ".*synchronizing CUDA operation")
            warnings.filterwarnings("ignore", "Synchronization debug mode is a prototype")
            warnings.showwarning = notice
            torch.cuda.set_sync_debug_mode("warn")
            try:
                yield
            finally:
                torch.cuda.set_sync_debug_mode("default")

    def _after_step(self, optimizer: torch.optim.Optimizer, *_: Any) -> None:
        # Every epoch is seeded afresh, also in a cached stage, so its seed tells it from the next.
        epoch = id(optimizer), torch.initial_seed()
        if epoch == self._epoch:
            self.places += self._since_step
            self.steps += 1
        self._epoch, self._since_step = epoch, []


def _caller(file: str, line: int) -> str:
    """The place of a warning or, if that is inside PyTorch, of the call that led there."""
    stack = [(frame.filename, frame.lineno) for frame in traceback.extract_stack()]
    above = stack[: stack.index((file, line)) + 1] if (file, line) in stack else [(file, line)]
    file, number = next((at for at in above[::-1] if not at[0].startswith(_PYTORCH)), above[-1])
    return f"{Path(file).name}:{number}"
