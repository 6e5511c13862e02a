"""Keeping files open to the group in a home that a group shares."""

import stat
from pathlib import Path


def share_like_parent(path: Path) -> None:
    """If its folder is group-writable, make a new file or folder and all in it so too.

    The umask is not enough: libraries that write through `tempfile`, safetensors among them, leave
    files that only their owner can read.
    """
    if not path.parent.stat().st_mode & stat.S_IWGRP:
        return
    for each in (path, *path.rglob("*")):
        mode = each.lstat().st_mode
        shared = mode | (mode & stat.S_IRWXU) >> 3
        if shared != mode and not each.is_symlink():
            each.chmod(shared)
