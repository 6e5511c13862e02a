"""The interface to what a home stores. It asks nothing that a bucket could not give."""

import re
from contextlib import AbstractContextManager
from pathlib import Path
from typing import NamedTuple, Protocol

UNFIT_FOR_BUCKET = re.compile(r"[\x00-\x1f\x7f\ud800-\udfff]")
"""The characters that a key in a bucket cannot have."""


class HeldError(Exception):
    """Another process holds a lock."""


class StoreError(OSError):
    """A bucket has stayed away for too long, or refuses the request. The message has no secret."""

    def __init__(self, message: str, is_refusal: bool = False) -> None:
        super().__init__(message)
        self.is_refusal = is_refusal


class Stat(NamedTuple):
    size: int
    modified: float
    """Unix time, by the store's own clock."""
    tag: str = ""
    """In a bucket, it changes with the content."""


class Objects(Protocol):
    """The files and folders in one place. A key is a relative path, and "" is the place itself.

    A file appears whole or not at all, even if its writer is killed.
    """

    @property
    def is_remote(self) -> bool:
        """Whether `local` gives only this machine's copy, which `fetch` and `send` update."""

    def below(self, key: str) -> "Objects": ...

    def for_reading(self) -> "Objects":
        """The same place, with copies of its own, so that a `fetch` undoes no writer's work."""

    def address(self, key: str = "") -> Path | str:
        """The path or the URL, to show to the user or to pass to another machine."""

    def read(self, key: str, last: int | None = None) -> bytes | None:
        """A file's content, or its `last` bytes. None if there is no such file."""

    def write(self, key: str, content: bytes) -> None: ...

    def create(self, key: str, content: bytes) -> bool:
        """Write unless the key exists. Of callers with different content, exactly one gets True.

        On a disk it makes no folder, so that a writer which has lost its mount fails.
        """

    def list(self, key: str = "") -> list[str]:
        """The names directly below a key, sorted. A folder's name ends in `/`. It may be empty."""

    def files(self, key: str = "") -> dict[str, Stat]:
        """All files at any depth below a key, by their paths from there."""

    def delete(self, *keys: str) -> None:
        """Remove those that exist. A folder's key ends in `/`, and all that it holds goes too."""

    def local(self, key: str = "") -> Path:
        """Where this machine reads and writes what a key holds. Nothing is transferred."""

    def fetch(self, key: str) -> Path:
        """Make `local(key)` hold what is stored. A folder's key ends in `/`."""

    def send(self, key: str, follow_links: bool = True) -> None:
        """Store what has changed in `local(key)`. A folder's key ends in `/`."""

    def publish(self, draft: str, key: str) -> bool:
        """Store the folder `local(draft)` whole under `key`. False if another was there first."""

    def published(self, key: str) -> Path | None:
        """The folder that was published under a key, on this machine."""

    def lock(self, key: str, timeout: float = -1) -> AbstractContextManager[None]:
        """Hold a lock that ends with this process. Raises `HeldError` after `timeout` seconds.

        A lock may also expire while its holder is frozen or cut off. Safety rests on `create`.
        """

    def is_locked(self, key: str) -> bool:
        """Asking takes only the right to read."""
