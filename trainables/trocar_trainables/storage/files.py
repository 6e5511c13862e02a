"""Writing files so that a crash leaves either the old state or the new one."""

import contextlib
import os
import shutil
import uuid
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


def link_files(source: Path, folder: Path) -> None:
    """Put a folder's files into another as hard links, or as copies where links cannot be made."""
    folder.mkdir(exist_ok=True)
    for path in filter(Path.is_file, source.iterdir()):
        (folder / path.name).unlink(missing_ok=True)
        with contextlib.suppress(OSError):
            (folder / path.name).hardlink_to(path)
        if not (folder / path.name).exists():
            shutil.copyfile(path, folder / path.name)
