"""Writing files so that a crash leaves them whole, and so that a group can share them."""

import errno
import os
import shutil
import stat
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def publish(draft: Path, final: Path) -> None:
    """Flush a finished file or folder to disk, then give it its name in one step."""
    for path in (*draft.rglob("*"), draft):
        _sync(path)
    draft.replace(final)
    _sync(final.parent)


def write_atomically(path: Path, content: bytes) -> None:
    draft = path.with_name(f".{path.name}.{uuid.uuid4().hex}")
    try:
        draft.write_bytes(content)
        publish(draft, path)
    finally:
        draft.unlink(missing_ok=True)


def create_atomically(path: Path, content: bytes) -> bool:
    """As `write_atomically`, unless the file exists. Of several callers, exactly one gets True."""
    draft = path.with_name(f".{path.name}.{uuid.uuid4().hex}")
    try:
        draft.write_bytes(content)
        _sync(draft)
        try:
            path.hardlink_to(draft)
        except OSError as error:
            if error.errno not in (errno.EPERM, errno.ENOTSUP, errno.ENOSYS):
                raise
            # Without hard links, as on exFAT, the file is empty for a moment.
            path.touch(exist_ok=False)
            draft.replace(path)
    except FileExistsError:
        # NFS also says this when it has repeated a request that succeeded.
        return path.read_bytes() == content
    finally:
        draft.unlink(missing_ok=True)
    _sync(path.parent)
    return True


def link_files(source: Path, folder: Path) -> None:
    """Put a folder's files into another as hard links, or as copies where links cannot be made."""
    folder.mkdir(exist_ok=True)
    for path in filter(Path.is_file, source.iterdir()):
        (folder / path.name).unlink(missing_ok=True)
        with suppress(OSError):
            (folder / path.name).hardlink_to(path)
        if not (folder / path.name).exists():
            shutil.copyfile(path, folder / path.name)


def group_rights(folder: Path) -> int:
    """The group's bits of a folder's mode if it is shared, which is group-writable or setgid."""
    try:
        mode = folder.stat().st_mode
    except OSError:
        return 0
    return mode & stat.S_IRWXG if mode & (stat.S_IWGRP | stat.S_ISGID) else 0


@contextmanager
def umask_for(folder: Path) -> Iterator[None]:
    """In this block, the umask withholds none of the rights that a shared folder's group has."""
    if not (rights := group_rights(folder)):
        yield
        return
    umask = os.umask(0o077)
    os.umask(umask & ~rights)
    try:
        yield
    finally:
        os.umask(umask)


def share_like_parent(path: Path, thorough: bool = True) -> None:
    """If its folder is shared, give this user's files at and below `path` to the same group.

    The umask is not enough: it does not choose the group, and libraries that write through
    `tempfile`, safetensors among them, leave files that only their owner can read. Unless
    `thorough`, a folder that is shared already is not looked into.
    """
    if not (rights := group_rights(path.parent)):
        return
    group = path.parent.stat().st_gid
    if _share(path, group, rights) or thorough:
        for parent, folders, files in os.walk(path):
            for name in (*folders, *files):
                _share(Path(parent, name), group, rights)


def _share(path: Path, group: int, rights: int) -> bool:
    """Returns whether anything had to change. A folder gets setgid, to pass its group on."""
    # The file may be gone by now, or the user outside the group, or the file system without owners.
    with suppress(OSError):
        found = path.lstat()
        mode = found.st_mode | (found.st_mode >> 3 & rights)
        mode |= stat.S_ISGID if stat.S_ISDIR(mode) else 0
        is_ours = found.st_uid == os.geteuid() and not stat.S_ISLNK(mode)
        if is_ours and (found.st_gid, found.st_mode) != (group, mode):
            os.chown(path, -1, group)
            path.chmod(mode)
            return True
    return False
