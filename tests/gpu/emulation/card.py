"""The emulated card's state: its memory, and the host's waits for it."""

import traceback
import warnings
import weakref
from itertools import takewhile
from pathlib import Path

import torch

DEVICE = torch.device("cuda", 0)
MEMORY = 8 << 30
_NOT_THE_CALLER = tuple(str(Path(file).parent) for file in (__file__, torch.__file__))


class Card:
    def __init__(self):
        self.used = self.peak = 0
        self.limit = MEMORY
        self.warns = False
        self.launched = 0
        """The operators so far."""
        self._held = set()
        self._downloads = []

    def hold(self, storage):
        """Count a tensor's memory until it is freed."""
        if (key := id(storage)) in self._held:
            return
        size = storage.nbytes()
        if self.used + size > self.limit:
            raise torch.OutOfMemoryError(f"CUDA out of memory. Tried to allocate {size} bytes.")
        self._held.add(key)
        self.used += size
        self.peak = max(self.peak, self.used)
        weakref.finalize(storage, self._free, key, size)

    def _free(self, key, size):
        self._held.remove(key)
        self.used -= size

    def download_later(self, copy):
        """Leave rubbish in a copy to the host, until the host waits for it."""
        self._downloads.append((self.launched, copy, copy.clone()))
        copy.fill_(torch.nan if copy.is_floating_point() else 111)

    def finish(self, launched):
        """Complete the work up to this operator."""
        while self._downloads and self._downloads[0][0] <= launched:
            _, copy, values = self._downloads.pop(0)
            copy.copy_(values)

    def wait(self):
        """The host waits until the card is idle. The warning is that of `set_sync_debug_mode`."""
        self.finish(self.launched)
        if self.warns:
            files = (frame.filename for frame in reversed(traceback.extract_stack()))
            inner = list(takewhile(lambda file: file.startswith(_NOT_THE_CALLER), files))
            warnings.warn("called a synchronizing CUDA operation", stacklevel=len(inner) + 1)


card = Card()
