"""This machine's copies of what buckets hold: private, and within a size limit.

The copies that were used longest ago go first, but none that a process is holding.
"""

import hashlib
import json
import math
import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from trocar_trainables.errors import InputError
from trocar_trainables.storage.folder import Folder

_LIMIT, _USUAL_GB = "TROCAR_CACHE_GB", 50
_SLACK = 0.05
"""The cache is trimmed to this share below its limit, each time that as much has been added."""
_SMALLEST = 16_000
"""The bytes that a copy counts for at least, since it takes several blocks."""

_holder: ContextVar["_Holder | None"] = ContextVar("holder", default=None)


def root() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache").absolute() / "trocar"


def private_root() -> Path:
    (made := root()).mkdir(0o700, parents=True, exist_ok=True)
    return made


def _notes() -> Path:
    (notes := private_root() / "notes").mkdir(exist_ok=True)
    return notes


def _limit() -> float:
    if not (given := os.environ.get(_LIMIT)):
        return min(_USUAL_GB * 1e9, shutil.disk_usage(root()).total / 4)
    with suppress(ValueError):
        if 0 < float(given) < math.inf:
            return float(given) * 1e9
    raise InputError(f"{_LIMIT} is {given!r}. Give a number of gigabytes above 0.")


class _Holder(ExitStack):
    """Lists what one block uses, in a file that stays locked until the block ends."""

    @cached_property
    def listing(self) -> Path:
        holders, name = Folder(private_root() / "holders"), uuid.uuid4().hex
        self.enter_context(holders.lock(f"{name}.lock"))
        self.callback(holders.delete, name, f"{name}.lock")
        return holders.local(name)


@contextmanager
def holding() -> Iterator[None]:
    """The copies that this thread uses in the block stay until its end."""
    with _Holder() as holder:
        token = _holder.set(holder)
        try:
            yield
        finally:
            _holder.reset(token)


def _held_notes() -> set[str]:
    holders, held = Folder(root() / "holders"), set[str]()
    for name in (name for name in holders.list() if "." not in name):
        if holders.is_locked(f"{name}.lock"):
            held.update((holders.read(name) or b"").decode().split())
        else:
            holders.delete(name, f"{name}.lock")  # Its process was killed.
    return held


@dataclass(frozen=True)
class Copy:
    """A file or a folder in the cache, and what is noted of it."""

    path: Path

    @property
    def _note(self) -> Path:
        """It holds the size and the path. Its time is that of the last use."""
        return _notes() / hashlib.sha256(os.fsencode(self.path)).hexdigest()[:24]

    @property
    def claims(self) -> Folder:
        """For the lease under which one process of this machine downloads it."""
        return Folder(self._note.with_suffix(".claims"))

    def use(self) -> None:
        note = self._note
        if holder := _holder.get():
            with holder.listing.open("a", encoding="utf-8") as listing:
                listing.write(f"{note.name}\n")
        note.touch()
        if not note.stat().st_size:
            note.write_text(json.dumps([0, str(self.path)]), encoding="utf-8")

    def state(self) -> dict[str, Any]:
        """What `settle` was last given."""
        with suppress(FileNotFoundError, ValueError):
            return dict(json.loads(self._note.with_suffix(".state").read_bytes()))
        return {}

    def settle(self, size: int, added: int, state: dict[str, Any]) -> None:
        """Note the copy's size after a transfer of `added` bytes, and make room for it."""
        self._note.with_suffix(".state").write_text(json.dumps(state), encoding="utf-8")
        self._note.write_text(json.dumps([size, str(self.path)]), encoding="utf-8")
        counter, added = root() / "added", added + _SMALLEST
        with suppress(FileNotFoundError, ValueError):
            added += int(counter.read_bytes())
        is_due = added > _SLACK * _limit()
        counter.write_bytes(b"%d" % (0 if is_due else added))
        if is_due:
            _trim(self.path)

    def discard(self) -> None:
        """A folder first loses its name, since a stage that has its name counts as whole."""
        aside = Folder(private_root() / "discarded" / uuid.uuid4().hex)
        with suppress(FileNotFoundError):
            aside.root.parent.mkdir(exist_ok=True)
            self.path.rename(aside.root)
        with suppress(OSError):
            aside.delete("")
            self.claims.delete("")
            self._note.with_suffix(".state").unlink(missing_ok=True)
            self._note.unlink()


def _trim(newest: Path) -> None:
    copies, spared = [], {newest}
    for note in (each for each in _notes().iterdir() if not each.suffix):
        with suppress(FileNotFoundError, ValueError):
            size, path = json.loads(note.read_bytes())
            copies.append((note.stat().st_mtime, note, Path(path), max(size, _SMALLEST)))
    if (excess := sum(size for *_, size in copies) - (1 - _SLACK) * _limit()) <= 0:
        return
    held = _held_notes()
    spared |= {path for _, note, path, _ in copies if note.name in held}
    around = {parent for path in spared for parent in path.parents}
    for used, note, path, size in sorted(copies):
        if excess > 0 and path not in around and spared.isdisjoint([path, *path.parents]):
            with suppress(FileNotFoundError):
                # A process may have begun to use it just now.
                if note.stat().st_mtime == used:
                    Copy(path).discard()
                    excess -= size
