"""MLflow's SQLite database in a bucket: numbered generations, each a whole compressed copy.

Each process works on a copy of its own. It stores a change by creating the generation after the
one that it began from, so of two changes to one generation only the first counts.
"""

import atexit
import functools
import gzip
import hashlib
import os
import re
import sqlite3
import threading
import uuid
import zlib
from collections.abc import Hashable, Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any, cast

from trocar.errors import RunError
from trocar_trainables import InputError
from trocar_trainables.storage.node_cache import Copy, holding
from trocar_trainables.storage.objects import Objects

_KEPT = 5


def connect(database: Path) -> "closing[sqlite3.Connection]":
    return closing(sqlite3.connect(database, timeout=60))


def content_of(database: Path) -> bytes:
    """As it is between two transactions. Empty if there is no database."""
    if not database.exists():
        return b""
    with connect(database) as connection:
        has_tables = connection.execute("SELECT 1 FROM sqlite_master").fetchall()
        return connection.serialize() if has_tables else b""


def restore(content: bytes, database: Path) -> None:
    """Through SQLite, so that connections which are open see the change, and see it whole."""
    with closing(sqlite3.connect(":memory:")) as source, connect(database) as target:
        if content:
            source.deserialize(content)
        source.backup(target)


class Generations:
    def __init__(self, objects: Objects) -> None:
        self._objects, self._turn, self._is_changing = objects, threading.RLock(), False
        self._copy = Copy(objects.local(uuid.uuid4().hex))
        self.file = self._copy.path / "mlflow.db"
        """This process's copy."""
        self._number, self._tag, self._digest = 0, "", b""
        """Of the generation that the copy was last equal to."""

    @staticmethod
    def of(objects: Objects) -> "Generations":
        return _one_each(cast(Hashable, objects), objects.local(), os.getpid())

    def listed(self) -> dict[int, str]:
        """Each one's tag, by its number."""
        files = self._objects.files().items()
        return {int(n[:-6]): stat.tag for n, stat in files if re.fullmatch(r"[0-9]+\.db\.gz", n)}

    @contextmanager
    def current(self) -> Iterator[None]:
        """Make the copy the newest generation, unless this thread is changing it."""
        with self._turn:
            if not self._is_changing:
                self._pull()
            yield

    @contextmanager
    def changing(self) -> Iterator[None]:
        """What the block does to the copy is stored at its end, all at once or not at all."""
        with self._turn:
            if self._is_changing:
                yield
                return
            with self._objects.lock("lock"), holding():
                self._pull()
                self._is_changing = True
                try:
                    yield
                except Exception:
                    # Otherwise nothing would name the files that it has stored so far.
                    with suppress(Exception):
                        self._push()
                    raise
                finally:
                    self._is_changing = False
                self._push()

    def _pull(self) -> None:
        self._copy.use()
        self._copy.path.mkdir(parents=True, exist_ok=True)
        atexit.unregister(self._copy.discard)
        atexit.register(self._copy.discard)
        packed = None
        # Newer ones may replace it between the listing and the reading.
        while packed is None:
            newest = max(self.listed().items(), default=(0, ""))
            if (*newest, _digest(content_of(self.file))) == (self._number, self._tag, self._digest):
                return
            packed = self._objects.read(_key(newest[0])) if newest[0] else b""
        try:
            if newest[0] and not packed:
                raise EOFError
            restore(gzip.decompress(packed), self.file)
        except (gzip.BadGzipFile, EOFError, zlib.error):
            raise InputError(
                f"{self._objects.address(_key(newest[0]))} is damaged. Remove it, and MLflow is "
                "as it was before its last change."
            ) from None
        self._note(*newest, content_of(self.file))

    def _push(self) -> None:
        if _digest(content := content_of(self.file)) == self._digest:
            return
        number = self._number + 1
        is_created = self._objects.create(_key(number), gzip.compress(content, 1))
        listed = self.listed()
        # The number may have been free only because that generation is so old that it has gone.
        if not is_created or max(listed, default=0) >= number + _KEPT:
            raise RunError(
                f"another command changed {self._objects.address()} while this one was frozen or "
                "cut off. See `trocar list` for what holds now, then run it again."
            )
        self._note(number, listed.get(number, ""), content)
        with suppress(OSError):
            self._objects.delete(*(_key(old) for old in listed if old <= number - _KEPT))

    def _note(self, number: int, tag: str, content: bytes) -> None:
        self._number, self._tag, self._digest = number, tag, _digest(content)
        self._copy.settle(len(content), len(content), {})


@functools.cache
def _one_each(objects: Any, *cache_key: object) -> Generations:
    return Generations(objects)


def _key(number: int) -> str:
    return f"{number:09d}.db.gz"


def _digest(content: bytes) -> bytes:
    return hashlib.sha256(content).digest()
