"""Work that trials share: built once, and found again by what went into it."""

import hashlib
import json
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from trocar_trainables.files import publish, write_atomically


def digest(value: Any) -> str:
    """A short, stable hash of anything that JSON can hold."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:20]


def hash_files(paths: Iterable[Path], cache: Path) -> list[str]:
    """The content hash of each file. The files are read again only when one has been touched."""
    files = [(path, path.stat()) for path in paths]
    listing = [
        (str(path), seen.st_size, seen.st_mtime_ns, seen.st_ctime_ns) for path, seen in files
    ]
    memo = cache / "hashes" / digest(listing)
    if not memo.exists():
        memo.parent.mkdir(parents=True, exist_ok=True)
        hashes = (hashlib.sha256(path.read_bytes()).hexdigest()[:20] for path, _ in files)
        write_atomically(memo, "\n".join(hashes).encode())
    return memo.read_text().split()


def stage(
    cache: Path,
    name: str,
    key: Any,
    build: Callable[[Path], None],
    heartbeat: Callable[[], None] = lambda: None,
) -> Path:
    """Return the folder that `build` fills for this `key`, building it unless someone has.

    `key` holds everything that shapes the result, a format number included. Callers with the same
    key wait for one builder. The lock is the operating system's, so a builder that dies blocks
    nobody. The next one is handed its unfinished folder, and may carry on from files that were
    written there atomically.
    """
    final = cache / name / digest(key)
    if final.exists():
        return final
    final.parent.mkdir(parents=True, exist_ok=True)
    lock = FileLock(final.with_suffix(".lock"))
    while not lock.is_locked:
        try:
            lock.acquire(timeout=1)
        except Timeout:
            heartbeat()
    try:
        if not final.exists():
            draft = final.with_suffix(".unfinished")
            draft.mkdir(exist_ok=True)
            build(draft)
            publish(draft, final)
    finally:
        lock.release()
    return final
