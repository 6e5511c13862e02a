"""The folder in which a script keeps its own checkpoint, and telling when that is whole.

A script may save before it reports an epoch or after, in several files, and beside others that are
no part of it. So a sweep first watches a few epochs, and notes its script's habit.
"""

import json
import os
import re
import shutil
import time
from collections import defaultdict
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path

from trocar_trainables.adapters.process import Process
from trocar_trainables.storage.objects import Objects

_NOT_STATE = re.compile(
    r"tfevents|\.(log|csv|ya?ml|py|png)$|^(args|config|hparams|log|opts?|params)\.(json|txt)$"
)
"""Logs and settings, which scripts write beside a checkpoint, and at other times."""
_HABIT, _FILES, _LINKS = "checkpoint-habit.json", "files", "links.json"
_WATCHED_EPOCHS = 3
_QUIET_SHARE, _SHORTEST_QUIET, _LONGEST_QUIET = 0.05, 0.02, 2
"""A checkpoint must have rested for this share of an epoch, within these seconds."""


@dataclass(frozen=True)
class _Habit:
    """How a script saves. Files are named as by `CheckpointFolder._kind`."""

    each_epoch: list[str] = field(default_factory=list)
    early: list[str] = field(default_factory=list)
    """The files that it writes before it reports their epoch."""
    seconds: float = 0
    """An epoch's length without the script's start. A longer wait could take in the next epoch."""


class CheckpointFolder:
    """The folder `path`. The habit is kept in `sweep`, for all of its trials."""

    def __init__(self, path: Path, sweep: Objects) -> None:
        self.path, self._sweep = path, sweep
        stored = sweep.read(_HABIT)
        self._habit = _Habit(**json.loads(stored)) if stored else None
        self._copied = self._seen = self._stamps()
        self._changed: dict[str, float] = {}
        """When each kind of file last changed."""
        self._changed_after: dict[str, set[int]] = defaultdict(set)
        """After how many of this leg's reports it has changed."""
        self._reports, self._reported, self._seconds = 0, time.monotonic(), 0.0

    @property
    def is_watching(self) -> bool:
        return self._habit is None

    def fill(self, state: Path) -> None:
        # A copy of the checkpoint, as in MLflow, lacks a folder that was empty.
        with suppress(FileNotFoundError):
            shutil.copytree(state / _FILES, self.path, dirs_exist_ok=True)
        for name, target in json.loads((state / _LINKS).read_bytes()).items():
            (self.path / name).symlink_to(target)
        self._copied = self._seen = self._stamps()

    def copy_to(self, state: Path) -> None:
        """Links are listed, since one such as `latest.pt` may lead into the folder itself."""
        links: dict[str, str] = {}

        def take_links(folder: str, names: list[str]) -> list[str]:
            found = [path for name in names if (path := Path(folder, name)).is_symlink()]
            for link in found:
                # The folder may lie elsewhere in the next leg.
                if (target := link.readlink()).is_relative_to(self.path):
                    target = Path(os.path.relpath(target, link.parent))
                links[str(link.relative_to(self.path))] = str(target)
            return [path.name for path in found]

        shutil.copytree(self.path, state / _FILES, ignore=take_links)
        (state / _LINKS).write_text(json.dumps(links), encoding="utf-8")
        self._copied = self._stamps()

    def look(self) -> None:
        """Note which files have changed since the last look."""
        stamps = self._stamps()
        for kind in map(self._kind, _changed(self._seen, stamps)):
            self._changed[kind] = time.monotonic()
            self._changed_after[kind].add(self._reports)
        self._seen = stamps

    def hear_epoch(self, is_after_saving: bool) -> None:
        """The script has reported one, in a way that the manual may put after its saving."""
        self.look()
        now = time.monotonic()
        self._reports, self._reported, self._seconds = self._reports + 1, now, now - self._reported
        if self._habit is None and is_after_saving:
            self._habit = _Habit()
        elif self._habit is None and self._reports >= _WATCHED_EPOCHS:
            often = [kind for kind, after in self._changed_after.items() if len(after) > 1]
            # The best model so far changes in the first epochs, but not in every later one.
            each_epoch = [kind for kind in often if "best" not in kind.lower()]
            self._habit = _Habit(each_epoch, self._early(), self._seconds)
            self._sweep.write(_HABIT, json.dumps(asdict(self._habit)).encode())

    def is_saved(self, process: Process, is_waiting: bool) -> bool:
        """Whether it holds the whole checkpoint of the last epoch. The script is then held still.

        A script that `is_waiting` for trocar has saved all that it is going to.
        """
        habit, written = self._habit or _Habit(), _changed(self._copied, self._seen)
        early = [*habit.early, *self._early()]
        # A file that is written after the reports, and long before this one, is an earlier epoch's.
        fresh = {
            kind
            for kind in map(self._kind, written)
            if kind in early or self._changed[kind] > self._reported - self._seconds / 2
        }
        if not (fresh and fresh.issuperset(habit.each_epoch)):
            return False
        share = _QUIET_SHARE * min(self._seconds, habit.seconds)
        quiet = min(max(share, _SHORTEST_QUIET), _LONGEST_QUIET)
        if (
            time.monotonic() < max(self._reported, *self._changed.values()) + quiet
            and not is_waiting
        ):
            return False
        process.freeze()
        return self._stamps() == self._seen and written.isdisjoint(process.open_files())

    def _early(self) -> list[str]:
        return [kind for kind, after in self._changed_after.items() if 0 in after]

    def _kind(self, path: str) -> str:
        """A name that a file shares with those of other epochs, as `epoch-#.pt`."""
        return re.sub(r"\d+(\.\d+)?", "#", os.path.relpath(path, self.path.resolve()))

    def _stamps(self) -> dict[str, tuple[int, ...]]:
        stamps: dict[str, tuple[int, ...]] = {}
        for folder, _, names in os.walk(self.path.resolve()):
            for path in (Path(folder, name) for name in names if not _NOT_STATE.search(name)):
                with suppress(FileNotFoundError):
                    found = path.lstat()
                    stamps[str(path)] = found.st_ino, found.st_size, found.st_mtime_ns
        return stamps


def _changed(before: dict[str, tuple[int, ...]], now: dict[str, tuple[int, ...]]) -> set[str]:
    return {path for path, stamp in now.items() if before.get(path) != stamp}
