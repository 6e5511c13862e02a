"""`Objects` in a folder, on a file system that supports locks."""

import errno
import fcntl
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock, Timeout

from trocar_trainables.storage.files import publish, share_like_parent, write_atomically
from trocar_trainables.storage.objects import HeldError


@dataclass(frozen=True)
class Folder:
    root: Path

    def below(self, key: str) -> "Folder":
        return Folder(self.root / key)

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
        with self.lock(str(Path(key).with_name(".create.lock"))):
            if is_new := not self.local(key).exists():
                self.write(key, content)
        return is_new

    def list(self, key: str = "") -> list[str]:
        return sorted(path.name + "/" * os.path.isdir(path) for path in self.local(key).glob("*"))  # noqa: PTH112

    def delete(self, key: str = "") -> None:
        if (path := self.local(key)).is_dir() and not path.is_symlink():
            shutil.rmtree(path)
        else:
            path.unlink(missing_ok=True)

    def local(self, key: str = "") -> Path:
        return self.root / key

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

    def unpublish(self, key: str, draft: str) -> None:
        shutil.rmtree(self.local(draft), ignore_errors=True)
        try:
            self.local(key).rename(self.local(draft))
        except OSError:
            # On a full disk, even a new name may not fit.
            draft = key
        self.delete(draft)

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

    def has_now(self, key: str) -> bool:
        """An NFS client remembers "no such file" until the folder changes, so change the folder."""
        with tempfile.NamedTemporaryFile(dir=self.local(key).parent, prefix=".look-"):
            return self.local(key).exists()
