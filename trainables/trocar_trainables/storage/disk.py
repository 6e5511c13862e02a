"""Telling that a disk is full. Each library says so in its own way, and some not at all."""

import errno
import math
import os
from contextlib import suppress
from pathlib import Path

_FULL = 1 << 16
"""A disk with fewer free bytes than this is full."""
_DISK_FULL = ("No space left on device", "Disk quota exceeded", "database or disk is full")


def is_full(path: Path) -> bool:
    return free_bytes(path) < _FULL


def says_disk_full(error: BaseException | str | None) -> bool:
    """Whether a message, an error, or an error that led to it reports a full disk or quota."""
    seen = set()
    while error is not None and id(error) not in seen:
        seen.add(id(error))
        if any(words in str(error) for words in _DISK_FULL):
            return True
        if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
            return True
        error = None if isinstance(error, str) else error.__cause__ or error.__context__
    return False


def free_bytes(path: Path) -> float:
    """On the disk that holds or would hold `path`: 0 if it has no inode left, inf if unknown."""
    for folder in (path, *path.parents):
        with suppress(OSError):
            disk = os.statvfs(folder)
            if not disk.f_blocks or disk.f_flag & os.ST_RDONLY:
                break
            return 0 if disk.f_files and not disk.f_favail else disk.f_bavail * disk.f_frsize
    return math.inf
