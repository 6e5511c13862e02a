"""Short hashes of values and files, for cache keys and fingerprints."""

import hashlib
import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from trocar_trainables.progress import progress
from trocar_trainables.storage.folder import Folder


def digest(value: Any) -> str:
    """A short, stable hash of anything that JSON can hold."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:20]


def hash_files(paths: Iterable[Path], cache: Path) -> list[str]:
    """The content hash of each file. The files are read again only when one has been touched."""
    files = [(path, path.stat()) for path in paths]
    listing = [
        (str(path), seen.st_size, seen.st_mtime_ns, seen.st_ctime_ns) for path, seen in files
    ]
    memos, key = Folder(cache / "hashes"), digest(listing)
    if (memo := memos.read(key)) is None:
        memo = "\n".join(hash_file(path) for path, _ in progress(files, "Hashing files")).encode()
        memos.write(key, memo)
    return memo.decode().split()


def hash_file(path: Path) -> str:
    """A short hash of a file's content, which is never all in memory."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:20]
