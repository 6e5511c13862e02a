"""How much disk files take. Hard links, such as a local MLflow's checkpoints, count once."""

import os
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path


def size_text(size: float) -> str:
    for unit, bytes_ in (("TB", 1e12), ("GB", 1e9), ("MB", 1e6)):
        if size >= bytes_:
            return f"{size / bytes_:.1f} {unit}"
    return f"{size / 1e3:.0f} kB"


def size_of(*folders: Path) -> int:
    """The bytes that the files in these folders take together."""
    files = (file for folder in folders for file in _files(folder))
    return sum({(file.st_dev, file.st_ino): file.st_size for file in files}.values())


def freed_by(folders: Iterable[Path]) -> dict[Path, int]:
    """The bytes that removing these folders would free. A file linked elsewhere frees none."""
    links: Counter[tuple[int, int]] = Counter()
    freed = {}
    for folder in folders:
        freed[folder] = 0
        for file in _files(folder):
            links[file.st_dev, file.st_ino] += 1
            if links[file.st_dev, file.st_ino] == file.st_nlink:
                freed[folder] += file.st_size
    return freed


def _files(folder: Path) -> Iterator[os.stat_result]:
    for parent, _, names in os.walk(folder):
        for name in names:
            # A running sweep removes files at any time.
            with suppress(FileNotFoundError):
                yield Path(parent, name).lstat()
