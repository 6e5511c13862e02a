"""Finding the file that an annotation or a list names, wherever its path was written."""

import os
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path, PureWindowsPath

from trocar_trainables.common.images import IMAGE_SUFFIXES
from trocar_trainables.segmentation.data.importing import naming
from trocar_trainables.segmentation.data.listing import folded


class Finder:
    """Looks files up by the end of their path, whatever the slashes, case or extension."""

    def __init__(self, paths: Iterable[Path]) -> None:
        self._by_end: dict[str, list[Path]] = defaultdict(list)
        for path in paths:
            parts = ["", *_parts(path.as_posix())]
            for start in range(len(parts)):
                self._by_end["/".join(parts[start:])].append(path)

    def find(self, written: str, source: Path) -> list[Path]:
        """The files that fit best, which is one file unless the name is ambiguous or missing.

        Args:
            written: A path from anywhere, with or without the extension.
            source: The file that holds it. Files near it, or in a folder named like it, win.
        """
        suffix = _suffix(written)
        written = written.replace("\\", "/")
        for base in (source.parent, source.with_suffix(""), source.parent.parent):
            beside = "/".join(["", *_parts(os.path.normpath(base / written))])
            found = self._by_end.get(beside, ())
            if exact := [path for path in found if suffix in ("", path.suffix.lower())]:
                return exact
        parts = _parts(written)
        ends = ("/".join(parts[start:]) for start in range(len(parts)))
        found = next(filter(None, map(self._by_end.get, ends)), [])
        # A missing frame must not be replaced by its mask, which differs in its extension.
        found = [
            path
            for path in found
            if suffix in ("", path.suffix.lower()) or not naming.names_masks(path.parts[-2:-1])
        ]
        if len(found) < 2:
            return found
        hints = _hints(source.with_suffix("").parts)
        ranks = {
            path: (
                path.suffix.lower() == suffix,
                naming.shared_depth([path.parts[:-1], source.parts[:-1]]),
                not naming.names_masks(path.parts[:-1]),
                len(hints & _hints(path.parts[:-1])),
            )
            for path in found
        }
        best = max(ranks.values())
        return [path for path in found if ranks[path] == best]


def _suffix(written: str) -> str:
    suffix = PureWindowsPath(written).suffix.lower()
    return suffix if suffix in IMAGE_SUFFIXES else ""


def _parts(written: str) -> list[str]:
    """A path's parts in the form in which they are compared, without an image's extension."""
    stem = folded(written).removesuffix(_suffix(written))
    return [part for part in stem.split("/") if part not in ("", ".", "..")]


def _hints(parts: Iterable[str]) -> set[str]:
    return {hint for part in parts for hint in (*naming.words(part), *naming.named_splits(part))}
