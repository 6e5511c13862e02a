"""The interface to what a home stores. It asks nothing that a bucket could not give."""

from contextlib import AbstractContextManager
from pathlib import Path
from typing import Protocol


class HeldError(Exception):
    """Another process holds a lock."""


class Objects(Protocol):
    """The files and folders in one place. A key is a relative path, and "" is the place itself.

    Whatever is stored appears whole or not at all, even if its writer is killed.
    """

    def below(self, key: str) -> "Objects": ...

    def read(self, key: str, last: int | None = None) -> bytes | None:
        """A file's content, or its `last` bytes. None if there is no such file."""

    def write(self, key: str, content: bytes) -> None: ...

    def create(self, key: str, content: bytes) -> bool:
        """Write unless the key exists. Of several callers, exactly one gets True."""

    def list(self, key: str = "") -> list[str]:
        """The names directly below a key, sorted. A folder's name ends in `/`."""

    def delete(self, key: str = "") -> None:
        """Remove a file, or a folder with all that it holds, if it exists."""

    def local(self, key: str = "") -> Path:
        """Where this machine reads what is published under a key, or fills a draft."""

    def publish(self, draft: str, key: str) -> bool:
        """Store the folder `local(draft)` under `key`. False if another has been stored there."""

    def unpublish(self, key: str, draft: str) -> None:
        """Remove a published folder. What a crash leaves of it is under the key `draft`."""

    def lock(self, key: str, timeout: float = -1) -> AbstractContextManager[None]:
        """Hold a lock that ends with this process. Raises `HeldError` after `timeout` seconds."""

    def is_locked(self, key: str) -> bool:
        """Asking takes only the right to read."""
