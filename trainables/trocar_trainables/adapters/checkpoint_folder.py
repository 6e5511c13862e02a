"""The folder in which a script keeps its own checkpoint, and telling when that is whole."""

import os
import re
import shutil
import time
from contextlib import suppress
from pathlib import Path

from trocar_trainables.adapters.process import Process

_NOT_STATE = re.compile(
    r"tfevents|\.(log|csv|ya?ml|py|png)$|^(args|config|hparams|log|opts?|params)\.(json|txt)$"
)
"""Logs and settings, which scripts write beside a checkpoint, and at other times."""


class CheckpointFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._copied = self._seen = self._stamps()
        self._changed, self._saves_late = 0.0, False

    def fill(self, source: Path) -> None:
        shutil.copytree(source, self.path, dirs_exist_ok=True)
        self._copied = self._seen = self._stamps()

    def copy_to(self, target: Path) -> None:
        shutil.copytree(self.path, target, ignore_dangling_symlinks=True)
        self._copied = self._stamps()

    def is_saved(self, process: Process, reported: float, seconds: float, quiet: float) -> bool:
        """Whether it holds a new checkpoint that is whole. The script is then held still.

        A script may save just before it reports an epoch or just after, and in several files. So
        nothing may have changed for `quiet` seconds, counted from the time `reported` at least.
        The epoch took `seconds`.
        """
        if (stamps := self._stamps()) != self._seen:
            self._seen, self._changed = stamps, time.monotonic()
        self._saves_late |= stamps == self._copied
        if self._saves_late and self._changed < reported - seconds / 2:
            return False  # It was saved for the epoch before.
        if stamps == self._copied or time.monotonic() < max(reported, self._changed) + quiet:
            return False
        process.freeze()
        written = {path for path, stamp in stamps.items() if self._copied.get(path) != stamp}
        return self._stamps() == stamps and written.isdisjoint(process.open_files())

    def _stamps(self) -> dict[str, tuple[int, int, int]]:
        stamps = {}
        for folder, _, names in os.walk(self.path.resolve()):
            for path in (Path(folder, name) for name in names if not _NOT_STATE.search(name)):
                with suppress(FileNotFoundError):
                    found = path.stat()
                    stamps[str(path)] = found.st_ino, found.st_size, found.st_mtime_ns
        return stamps
