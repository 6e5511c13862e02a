"""Listing the files below a folder, through symbolic links."""

import os
import re
from collections.abc import Callable, Iterator
from pathlib import Path


def natural_order(path: Path | str) -> list[str | int]:
    """A sort key that puts frame 9 before frame 10."""
    return [int(part) if i % 2 else part for i, part in enumerate(re.split(r"(\d+)", str(path)))]


def name_for_space(folder: Path) -> str:
    """A sweep's name for the data in this folder."""
    return "-".join(re.findall(r"[^\W_]+", folder.name))[:60] or "mine"


def walk(root: Path, tell: Callable[[str], None] = lambda note: None) -> list[Path]:
    """Every file below `root`, relative to it and in natural order, without hidden ones.

    Links are followed, except those that lead back to a folder above themselves.

    Args:
        root: The folder to list.
        tell: Is given a sentence about each link or folder that could not be followed.
    """

    def visit(place: Path, above: tuple[Path, ...]) -> Iterator[Path]:
        real = (root / place).resolve()
        if any(folder.is_relative_to(real) for folder in above):
            tell(f"Did not follow the link {place}, which leads back to a folder above it.")
            return
        try:
            entries = [entry for entry in os.scandir(real) if not entry.name.startswith(".")]
        except OSError as error:
            tell(f"Left out the folder {place}: {error.strerror}.")
            return
        for entry in entries:
            # Unlike the entry's own methods, this does not raise for a link to itself.
            if entry.is_symlink() and not os.path.exists(entry):  # noqa: PTH110
                target = Path(entry).readlink()
                tell(f"The link {place / entry.name} leads to {target}, which is missing.")
                yield place / entry.name
            elif entry.is_dir():
                yield from visit(place / entry.name, (*above, real))
            else:
                yield place / entry.name

    return sorted(visit(Path(), ()), key=natural_order)
