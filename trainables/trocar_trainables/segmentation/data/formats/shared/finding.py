"""Finding the file that an annotation or a list names, wherever its path was written."""

import os
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path, PureWindowsPath

from trocar_trainables.common.images import IMAGE_SUFFIXES
from trocar_trainables.errors import InputError
from trocar_trainables.segmentation.data.formats.shared.folder import Folder
from trocar_trainables.segmentation.data.formats.shared.names import (
    named_splits,
    names_masks,
    shared_depth,
    words,
)
from trocar_trainables.segmentation.data.listing import folded
from trocar_trainables.support.wording import counted, some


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
            if suffix in ("", path.suffix.lower()) or not names_masks(path.parts[-2:-1])
        ]
        if len(found) < 2:
            return found
        hints = _hints(source.with_suffix("").parts)
        ranks = {
            path: (
                path.suffix.lower() == suffix,
                shared_depth([path.parts[:-1], source.parts[:-1]]),
                not names_masks(path.parts[:-1]),
                len(hints & _hints(path.parts[:-1])),
            )
            for path in found
        }
        best = max(ranks.values())
        return [path for path in found if ranks[path] == best]


class FrameFinder:
    """Finds the frames that annotations name, and collects those that are missing."""

    def __init__(self, folder: Folder, masks: Iterable[Path] = ()) -> None:
        self._folder = folder
        self._finder = Finder(sorted(set(folder.frames).difference(masks)))
        self._missing: dict[str, Path] = {}

    def find(self, written: str, source: Path, needed: bool = True) -> Path | None:
        """The frame that the file `source` calls `written`, if it is there."""
        found = self._finder.find(written, source)
        if len(found) > 1:
            raise InputError(
                f"{self._folder.root / source}: {written} could be {some(found, 3)}. Say which "
                "files are the frames with --images GLOB."
            )
        if not found and needed:
            self._missing.setdefault(written, source)
        return found[0] if found else None

    def refuse_missing(self) -> None:
        """Raise `InputError` if a needed frame is missing, unless `--images` left it out."""
        if self._missing and self._folder.options.images:
            left_out = counted(len(self._missing), "labelled frame")
            self._folder.notes.append(
                f"Left out {left_out} that --images does not match: {some(self._missing, 3)}."
            )
        elif self._missing:
            raise InputError(
                f"{self._folder.root / next(iter(self._missing.values()))}: found no image for "
                f"{some(self._missing, 3)}. Put the frames anywhere in the folder, or export them "
                "too. To use only the frames that are there, give --images '*'."
            )


def _suffix(written: str) -> str:
    suffix = PureWindowsPath(written).suffix.lower()
    return suffix if suffix in IMAGE_SUFFIXES else ""


def _parts(written: str) -> list[str]:
    """A path's parts in the form in which they are compared, without an image's extension."""
    stem = folded(written).removesuffix(_suffix(written))
    return [part for part in stem.split("/") if part not in ("", ".", "..")]


def _hints(parts: Iterable[str]) -> set[str]:
    return {hint for part in parts for hint in (*words(part), *named_splits(part))}
