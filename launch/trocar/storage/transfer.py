"""Copying one file into or out of a place that may be a bucket."""

import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from trocar_trainables.storage.bucket import objects_at as objects_at
from trocar_trainables.storage.files import publish
from trocar_trainables.storage.node_cache import Copy, holding
from trocar_trainables.storage.objects import Objects

SMALL = 4_000_000
"""The bytes up to which a file passes through memory, and not through the node's cache."""


@contextmanager
def fetched(objects: Objects, key: str) -> Iterator[Path]:
    """The cache keeps it throughout the block."""
    with holding():
        yield objects.fetch(key)


def put(objects: Objects, key: str, file: Path) -> None:
    """It appears whole or not at all."""
    if file.stat().st_size <= SMALL:
        objects.write(key, file.read_bytes())
        return
    path = objects.local(key)
    draft = path.with_name(f".{uuid.uuid4().hex}")
    with holding():
        if objects.is_remote:
            Copy(path).use()
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            publish(shutil.copyfile(file, draft), path)
        finally:
            draft.unlink(missing_ok=True)
        objects.send(key)
