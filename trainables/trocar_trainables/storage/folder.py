"""`Objects` in a folder, on a file system that supports locks."""

import errno
import fcntl
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock, Timeout

from trocar_trainables.storage.files import (
    create_atomically,
    publish,
    share_like_parent,
    write_atomically,
)
from trocar_trainables.storage.objects import HeldError, Stat


@dataclass(frozen=True)
class Folder:
    root: Path
    is_remote = False

    def below(self, key: str) -> "Folder":
        return Folder(self.root / key)

    def for_reading(self) -> "Folder":
        return self

    def address(self, key: str = "") -> Path:
        return self.local(key)

    def read(self, key: str, last: int | None = None) -> bytes | None:
        try:
            with self.local(key).open("rb") as file:
                file.seek(max(0, file.seek(0, os.SEEK_END) - last) if last is not None else 0)
                return file.read()
        except FileNotFoundError:
            return None

    def write(self, key: str, content: bytes) -> None:
        self.local(key).parent.mkdir(parents=True, exist_ok=True)
        write_atomically(self.local(key), content)

    def create(self, key: str, content: bytes) -> bool:
        return create_atomically(self.local(key), content)

    def list(self, key: str = "") -> list[str]:
        return sorted(path.name + "/" * os.path.isdir(path) for path in self.local(key).glob("*"))  # noqa: PTH112

    def files(self, key: str = "") -> dict[str, Stat]:
        top, found = str(self.local(key)), {}
        for parent, _, names in os.walk(top):
            for path in (f"{parent}/{name}" for name in names):
                with suppress(FileNotFoundError):
                    seen = os.lstat(path)
                    found[path[len(top) + 1 :]] = Stat(seen.st_size, seen.st_mtime)
        return found

    def delete(self, *keys: str) -> None:
        for path in map(self.local, keys):
            if path.is_dir() and not path.is_symlink():
                shutil.rmtree(path)
            else:
                path.unlink(missing_ok=True)

    def local(self, key: str = "") -> Path:
        return self.root / key

    def fetch(self, key: str) -> Path:
        return self.local(key)

    def send(self, key: str, follow_links: bool = True) -> None:
        """It is stored already."""

    def publish(self, draft: str, key: str) -> bool:
        share_like_parent(self.local(draft))
        try:
            publish(self.local(draft), self.local(key))
        except OSError as error:
            if error.errno not in (errno.ENOTEMPTY, errno.EEXIST):
                raise
            shutil.rmtree(self.local(draft), ignore_errors=True)
            return False
        return True

    def published(self, key: str) -> Path | None:
        if not (path := self.local(key)).exists():
            # An NFS client remembers "no such file" until the folder changes, so change the folder.
            with suppress(OSError):
                tempfile.NamedTemporaryFile(dir=path.parent, prefix=".look-").close()
        return path if path.exists() else None

    @contextmanager
    def lock(self, key: str, timeout: float = -1) -> Iterator[None]:
        try:
            held = FileLock(self.local(key)).acquire(timeout)
        except Timeout:
            raise HeldError(key) from None
        with held:
            yield

    def is_locked(self, key: str) -> bool:
        try:
            with self.local(key).open("rb") as file:
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except OSError as error:
            return isinstance(error, BlockingIOError)
        return False
