"""What every data format is read into: a list of frames, and the meaning of mask values."""

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

IGNORED = 255
"""The label of pixels that neither train nor score. Other labels are positions in `classes`."""


@dataclass(frozen=True)
class SemanticClass:
    """A class that masks label."""

    id: int
    """The user's number for the class, which predicted masks hold."""
    name: str
    groups: tuple[str, ...] = ()
    color: str = ""
    """As `#rrggbb`, where the user gave one."""


@dataclass(frozen=True)
class Frame:
    """A frame's files, and its place in the data."""

    image: Path
    mask: Path
    video: str
    split: str
    """Empty until the videos have been dealt, where the user gave no splits."""
    continues: str = ""
    """The first video of its operation, if its own is a later part."""

    @property
    def operation(self) -> str:
        return self.continues or self.video


@dataclass(frozen=True)
class Catalogue:
    """What a data folder lists, before any frame or mask has been opened."""

    classes: list[SemanticClass]
    labels: dict[str, int]
    """The label of each value that a mask may hold: an id in decimal, or a colour as `#rrggbb`."""
    frames: list[Frame]
    problems: list[str] = field(default_factory=list)
    """Faults that leave the other frames worth checking."""
    notes: list[str] = field(default_factory=list)


def folded(name: str) -> str:
    """A form that is the same for names that differ only in case, spacing or Unicode form."""
    return " ".join(unicodedata.normalize("NFC", name).casefold().split())


def is_background(name: str) -> bool:
    """Whether a class's name says that it is the background."""
    return bool(re.search(r"background|^[\W_]*bg[\W_]*$", name, re.IGNORECASE))


def assign_labels(
    values: Sequence[tuple[SemanticClass, Sequence[int | str]]], ignore: Sequence[int | str]
) -> tuple[list[SemanticClass], dict[str, int]]:
    """Number the classes, given the mask values of each. One that is wholly ignored drops out."""
    classes: list[SemanticClass] = []
    labels = {str(value): IGNORED for value in ignore}
    for each, stored in values:
        if all(value in ignore for value in stored):
            continue
        for value in stored:
            labels.setdefault(str(value), len(classes))
        classes.append(each)
    return classes, labels
