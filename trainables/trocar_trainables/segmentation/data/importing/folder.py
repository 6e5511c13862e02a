"""What a reader is given, a folder with the user's options, and what it returns."""

import fnmatch
import functools
import json
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path, PureWindowsPath
from typing import Any, TypeVar

from numpy.typing import NDArray
from pydantic import TypeAdapter, ValidationError

from trocar_trainables.errors import InputError
from trocar_trainables.media.folders import walk
from trocar_trainables.media.images import is_image
from trocar_trainables.progress import progress
from trocar_trainables.segmentation.data.importing.class_table import ClassTable, Label
from trocar_trainables.segmentation.data.importing.naming import named_splits
from trocar_trainables.wording import some

PREVIEW, DRAWN = "trocar-preview.png", "trocar-drawn"
"""What `trocar init` writes besides the manifest. It never reads them as data."""

Model = TypeVar("Model")
_adapter: Callable[[Any], TypeAdapter[Any]] = functools.cache(TypeAdapter)


@dataclass(frozen=True)
class Options:
    """The options of `trocar init`, which `trocar.init` describes."""

    format: str | None = None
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


@dataclass(slots=True)
class Entry:
    """One frame, and what its files declare. Paths are relative to the data folder."""

    image: Path
    mask: Path | Callable[[], NDArray[Any]] | None = None
    """A file, a function that draws each pixel's class id, or None if there are no labels."""
    video: str = ""
    split: str = ""
    continues: str = ""
    """The training video of which this frame's video is a later part."""
    alias: Path | None = None
    """A path that says more about the frame than its file's does."""
    content: Callable[[], bytes] | None = None
    """Gives the image, if it exists only inside an annotation file."""
    shows: frozenset[int] = frozenset()
    """The ids in its mask, once that has been read."""

    @property
    def name(self) -> Path:
        """The path in which to look for the frame's video and split."""
        return self.alias or self.image


@dataclass
class Reading:
    """What a reader found. Either all of its masks are files, or all are drawn."""

    title: str
    """Completes "Recognised ..."."""
    entries: list[Entry]
    table: ClassTable | None = None
    """The classes of drawn masks."""
    known: Sequence[Label] = ()
    """The classes of a published data set whose mask files come without a list."""
    empty: str = ""
    """`background` if the format declares that of an entry without labels."""
    unlisted: str = "skip"
    """`skip` if the format declares that a frame without a file of labels was never labelled."""
    official_splits: bool = True
    """Whether the training videos are an official set, from which no test videos are taken."""


class Folder:
    """The files below `root`, and notes for the user. All paths here are relative to it."""

    def __init__(self, root: Path, options: Options) -> None:
        self.root, self.options = root, options
        self.notes: list[str] = []
        self.remarks: dict[str, list[Path | str]] = defaultdict(list)
        """Notes that hold for several files, each with those files."""
        found = walk(root, self.notes.append)
        places = self._places({path.parent for path in found})
        self.files = [path for path in found if path.parent in places and path.name != PREVIEW]
        self.images = [path for path in self.files if is_image(path)]
        self.frames = self._picked(self.images, "--images", options.images)
        """The images that may be frames."""
        self.labels = self._picked(self.files, "--masks", options.masks)
        """The files that may be masks or annotations."""
        self.used: set[Path] = set()
        """The images that a reader has accounted for, besides its entries' own files."""
        self.has_unread_labels = False
        """Whether annotations were left out. A frame that nothing else lists may be in those."""

    def all_notes(self) -> list[str]:
        remarks = ((text, dict.fromkeys(files)) for text, files in self.remarks.items())
        return self.notes + [f"{text}: {some(of, 2)}." for text, of in remarks if of]

    def fault(self, path: Path, cause: str) -> InputError:
        return InputError(f"{self.root / path}: {cause}")

    def json_files(self, key: str) -> Iterator[tuple[Path, dict[str, Any]]]:
        """The JSON objects among `labels` that have this key."""
        files = [path for path in self.labels if path.suffix.lower() == ".json"]
        for path in progress(files, "Reading JSON files"):
            # Without the zeros, UTF-16 can be searched like UTF-8.
            if f'"{key}"'.encode() in self.read(path).replace(b"\0", b""):
                document = self.read_json(path)
                if isinstance(document, dict) and key in document:
                    yield path, document

    def read(self, path: Path) -> bytes:
        try:
            content = (self.root / path).read_bytes()
        except OSError as error:
            raise self.fault(path, f"{error.strerror}. Check the file.") from None
        self.remarks["Left out empty files"] += [] if content else [path]
        return content

    def read_json(self, path: Path) -> Any:
        try:
            return json.loads(self.read(path))
        except (ValueError, RecursionError) as error:
            raise self.fault(path, f"not valid JSON in UTF-8 ({error}). Save it again.") from None

    def validated(self, path: Path, document: object, model: type[Model]) -> Model:
        """A file's content as `model`. Raises `InputError` with the first key that does not fit."""
        try:
            validated: Model = _adapter(model).validate_python(document)
        except ValidationError as error:
            first = error.errors()[0]
            key = ".".join(map(str, first["loc"]))
            raise self.fault(path, f"{key}: {first['msg']}. Mend it, or export it again.") from None
        return validated

    def _places(self, found: set[Path]) -> set[Path]:
        """A folder that links lead to counts once: under each split, or else by its own path."""
        real = {place: (self.root / place).resolve() for place in found if DRAWN not in place.parts}
        in_splits = {place for place in real if named_splits(str(place))}
        order = sorted(real, key=lambda p: (p in in_splits, real[p] == self.root / p, p))
        return in_splits | set({real[place]: place for place in order}.values())

    def _picked(self, paths: list[Path], flag: str, glob: str | None) -> list[Path]:
        """The files whose paths end as the glob does, or else those below such folders."""
        if not glob:
            return paths
        pattern = [part.lower() for part in PureWindowsPath(glob).parts if part != "\\"]

        def matches(path: Path) -> bool:
            return _ends_with([part.lower() for part in (*self.root.parts, *path.parts)], pattern)

        if found := list(filter(matches, paths)):
            return found
        folders = set(filter(matches, {each for path in paths for each in path.parents[:-1]}))
        if found := [path for path in paths if not folders.isdisjoint(path.parents)]:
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
    fits = bool(parts) and fnmatch.fnmatchcase(parts[-1], pattern[-1])
    return fits and _ends_with(parts[:-1], pattern[:-1])
