"""A data folder as the readers see it: its files, the user's options, and notes for the user."""

import fnmatch
import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path, PureWindowsPath
from typing import Any, TypeVar

from pydantic import TypeAdapter, ValidationError

from trocar_trainables.common.folders import walk
from trocar_trainables.common.images import is_image
from trocar_trainables.errors import InputError
from trocar_trainables.support.progress import progress
from trocar_trainables.support.wording import counted, some

PREVIEW, DRAWN = "trocar-preview.png", "trocar-drawn"
"""What `trocar init` writes besides the manifest. It never reads them as data."""

Model = TypeVar("Model")


@dataclass(frozen=True)
class Options:
    """The options of `trocar init`, which `trocar.init` describes."""

    images: str | None = None
    masks: str | None = None
    classes: Path | None = None
    video_pattern: str | None = None
    stills: bool = False
    unlabelled: str | None = None
    same_class: bool = False
    resplit: bool = False
    videos: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """For each split that the user gives, the names of its videos."""


class Folder:
    """The files below `root`. All paths here are relative to it."""

    def __init__(self, root: Path, options: Options) -> None:
        self.root, self.options = root, options
        self.notes: list[str] = []
        self.files = [
            path
            for path in walk(root, self.notes.append)
            if path.name != PREVIEW and DRAWN not in path.parts
        ]
        self.images = [path for path in self.files if is_image(path)]
        self.used: set[Path] = set()
        """The images that a reader has accounted for, besides its entries' own files."""
        self._empty: set[Path] = set()
        self._remarks: dict[str, tuple[int, Path]] = {}

    @cached_property
    def frames(self) -> list[Path]:
        """The images that may be frames: those that `--images` picks, or else all."""
        return self._picked(self.images, "--images", self.options.images)

    @cached_property
    def labels(self) -> list[Path]:
        """The files that may be masks or annotations: those that `--masks` picks, or else all."""
        return self._picked(self.files, "--masks", self.options.masks)

    def remark(self, text: str, frame: Path) -> None:
        """Note something that may hold for many frames. It is told once, with their number."""
        count, first = self._remarks.get(text, (0, frame))
        self._remarks[text] = count + 1, first

    def all_notes(self) -> list[str]:
        empty = [f"Left out empty files: {some(sorted(self._empty))}."] * bool(self._empty)
        return (
            self.notes
            + empty
            + [
                f"{text} ({counted(count, 'frame')}, such as {first})."
                for text, (count, first) in self._remarks.items()
            ]
        )

    def json_files(self, *keys: str) -> Iterator[tuple[Path, dict[str, Any]]]:
        """The JSON objects among `labels` whose text has any of these keys."""
        files = [path for path in self.labels if path.suffix.lower() == ".json"]
        for path in progress(files, "Reading JSON files"):
            # Without the zeros, UTF-16 can be searched like UTF-8.
            text = self.read(path).replace(b"\0", b"")
            if not text:
                self._empty.add(path)
            elif any(f'"{key}"'.encode() in text for key in keys):
                del text
                if isinstance(document := self.read_json(path), dict):
                    yield path, document

    def read(self, path: Path) -> bytes:
        try:
            return (self.root / path).read_bytes()
        except OSError as error:
            raise InputError(f"{self.root / path}: {error.strerror}. Check the file.") from None

    def read_json(self, path: Path) -> Any:
        try:
            return json.loads(self.read(path))
        except UnicodeDecodeError:
            raise InputError(f"{self.root / path}: not UTF-8 text. Save it as UTF-8.") from None
        except (ValueError, RecursionError) as error:
            raise InputError(
                f"{self.root / path}: not valid JSON ({error}). Mend it, or export it again."
            ) from None

    def validated(self, path: Path, document: object, model: TypeAdapter[Model]) -> Model:
        """A file's content as `model`. Raises `InputError` with the first key that does not fit."""
        try:
            return model.validate_python(document)
        except ValidationError as error:
            first = error.errors()[0]
            key = ".".join(map(str, first["loc"]))
            raise InputError(
                f"{self.root / path}: {key}: {first['msg']}. Mend it, or export it again."
            ) from None

    def _picked(self, paths: list[Path], flag: str, glob: str | None) -> list[Path]:
        """The files whose paths end as the glob does, or else those below such folders."""
        if not glob:
            return paths
        pattern = [part.lower() for part in PureWindowsPath(glob).parts if part != "\\"]

        def matches(path: Path) -> bool:
            return _ends_with([part.lower() for part in (*self.root.parts, *path.parts)], pattern)

        if found := [path for path in paths if matches(path)]:
            return found
        folders = {
            each for path in {path.parent for path in paths} for each in (path, *path.parents)
        }
        picked = {each for each in folders if each.parts and matches(each)}
        if found := [path for path in paths if not picked.isdisjoint(path.parents)]:
            return found
        raise InputError(
            f"{flag} {glob} matches no file in {self.root}, which holds files such as "
            f"{some(paths[:: max(len(paths) // 3, 1)], 3) or 'none'}. Put the glob in quotes."
        )


def _ends_with(parts: Sequence[str], pattern: Sequence[str]) -> bool:
    if not pattern:
        return True
    if pattern[-1] == "**":
        return any(_ends_with(parts[:end], pattern[:-1]) for end in range(len(parts) + 1))
    return (
        bool(parts)
        and fnmatch.fnmatchcase(parts[-1], pattern[-1])
        and _ends_with(parts[:-1], pattern[:-1])
    )
