"""The two kinds of illustration."""

import base64
from collections.abc import Sequence
from dataclasses import dataclass

from trocar_trainables.pipeline import Table

MEDIA_TYPES = {".png": "image/png", ".svg": "image/svg+xml", ".jpg": "image/jpeg"}


@dataclass(frozen=True)
class Picture:
    title: str
    content: bytes
    suffix: str
    """One of `MEDIA_TYPES`."""

    @property
    def uri(self) -> str:
        """The picture as a data URI, for a page that needs no other file."""
        return f"data:{MEDIA_TYPES[self.suffix]};base64,{base64.b64encode(self.content).decode()}"


@dataclass(frozen=True)
class PictureTable(Table):
    """A table in which a row may begin with a picture, and may be marked as a mistake."""

    pictures: Sequence[Picture | None] = ()
    """Empty, or one for each row."""
    mistakes: frozenset[int] = frozenset()
    """Row numbers, counted from 0."""


Illustration = Picture | PictureTable
