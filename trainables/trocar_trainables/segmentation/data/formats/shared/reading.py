"""What a reader is given, and what it returns."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from trocar_trainables.segmentation.data.formats.shared.folder import Folder
from trocar_trainables.segmentation.data.listing import SemanticClass

Drawing = Callable[[], NDArray[Any]]
"""Gives the class id of each pixel, for a frame that has no usable mask file."""


@dataclass(slots=True)
class Entry:
    """One frame and its labels. Paths are relative to the data folder."""

    image: Path
    mask: Path | Drawing | None
    """None for a frame without labels."""
    video: str = ""
    """Empty unless the format names it."""
    split: str = ""
    """Empty unless the format names it."""
    alias: Path | None = None
    """A path that says more about the frame than its file's does."""
    content: Callable[[], bytes] | None = None
    """Gives the image, if it exists only inside an annotation file."""

    @property
    def name(self) -> Path:
        """The path in which to look for the frame's video and split."""
        return self.alias or self.image


@dataclass
class Reading:
    """What a reader found. Either all of its masks are files, or all are drawings."""

    title: str
    """Completes "Recognised ..."."""
    entries: list[Entry]
    classes: list[SemanticClass] = field(default_factory=list)
    """Empty if nothing names them, so that they follow from the masks' values."""
    has_ids: bool = True
    """False if a list gave only names, which are numbered from 0 for now."""
    ignore: list[str] = field(default_factory=list)
    """The ids or colours with which this format marks unlabelled pixels."""
    unlabelled: str = "skip"
    """What a frame without labels means in this format: `skip`, `background` or `unknown`."""
    official_splits: bool = True
    """Whether the training videos are an official set, from which no test videos are taken."""
    splits_share_videos: bool = False
    """Whether the official test sequences continue the recordings of the training ones."""


Reader = Callable[[Folder], Reading | None]
"""Returns None for a folder in another format, and raises `InputError` for a faulty one."""
