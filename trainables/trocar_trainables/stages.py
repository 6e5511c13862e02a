"""Work that trials share: built once, and found again by what went into it."""

import errno
import os
import shutil
import tempfile
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from trocar_trainables.hashing import digest, hash_files
from trocar_trainables.storage.files import publish
from trocar_trainables.storage.sharing import share_like_parent
from trocar_trainables.user_code.sources import code_behind, hash_source

_sweep_files: Mapping[str, str] | None = None


def stage(
    cache: Path,
    name: str,
    key: Any,
    build: Callable[[Path], None],
    heartbeat: Callable[[], None] = lambda: None,
) -> Path:
    """Return the folder that `build` fills for this `key`, building it unless someone has.

    Callers with the same key wait for one builder. The lock is the operating system's, so a builder
    that dies blocks nobody. The next one is handed its unfinished folder, and may carry on from
    files that were written there atomically.

    Args:
        cache: The context's cache folder.
        name: Names the kind of stage, and its folder in the cache.
        key: Everything that shapes the result, as JSON can hold it. If `build` is the user's, the
            stage is also built anew when its code changes, or a file whose path is in the key.
        build: Fills the folder that it is given.
        heartbeat: Called while waiting for another builder.
    """
    return stages(cache, name, [(key, build)], heartbeat)[0]


def stages(
    cache: Path,
    name: str,
    wanted: Sequence[tuple[Any, Callable[[Path], None]]],
    heartbeat: Callable[[], None] = lambda: None,
) -> list[Path]:
    """As `stage`, for several pairs of key and `build`. Trials that start together share the work.

    A caller that finds one stage being built goes on to the next, and waits only at the end.
    """
    folders = [cache / name / digest(_whole_key(key, build, cache)) for key, build in wanted]
    builds = {folder: build for folder, (_, build) in zip(folders, wanted, strict=True)}
    missing = deque(folder for folder in builds if not folder.exists())
    while missing:
        final = missing.popleft()
        final.parent.mkdir(parents=True, exist_ok=True)
        lock = FileLock(final.with_suffix(".lock"))
        try:
            lock.acquire(timeout=0.2)
        except Timeout:
            heartbeat()
            missing.append(final)
            continue
        try:
            if not _exists_now(final):
                _build(final, builds[final])
        finally:
            lock.release()
    return folders


def _whole_key(key: Any, build: Callable[[Path], None], cache: Path) -> Any:
    """The key, with the hashes of the user's code behind `build` and of the files that it names."""
    # A sweep without hashes is of format 1, whose stages had the plain key.
    if _sweep_files == {} or not (code := code_behind(build)):
        return key
    hashes = [(_sweep_files or {}).get(name) or hash_source(code[name]) for name in code]
    return [key, hashes, hash_files(_named_files(key), cache)]


def _build(final: Path, build: Callable[[Path], None]) -> None:
    draft = final.with_suffix(".unfinished")
    draft.mkdir(exist_ok=True)
    try:
        build(draft)
    finally:
        share_like_parent(draft)
    try:
        publish(draft, final)
    except OSError as error:
        if error.errno not in (errno.ENOTEMPTY, errno.EEXIST):
            raise
        # Another node finished it first, and trials may already be using that copy.
        shutil.rmtree(draft, ignore_errors=True)


@contextmanager
def keyed_by(files: Mapping[str, str] | None) -> Iterator[None]:
    """Within this block, key stages by these hashes of the user's code, not by the files on disk.

    Given those that a sweep began with, its checkpoints keep their stages after an edit.
    """
    global _sweep_files
    before, _sweep_files = _sweep_files, files
    try:
        yield
    finally:
        _sweep_files = before


def _exists_now(path: Path) -> bool:
    """An NFS client remembers "no such file" until the folder changes, so change the folder."""
    with tempfile.NamedTemporaryFile(dir=path.parent, prefix=".look-"):
        return path.exists()


def _named_files(key: Any) -> Iterator[Path]:
    if isinstance(key, dict):
        key = [key[name] for name in sorted(key)]
    if isinstance(key, list | tuple):
        for member in key:
            yield from _named_files(member)
    # Unlike `Path.is_file`, this takes any text, however long.
    elif isinstance(key, str) and os.path.isfile(key):  # noqa: PTH113
        yield Path(key)
