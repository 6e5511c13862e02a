"""The times that a data set's own files give to some of its images."""

import functools
import math
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from trocar_trainables.errors import InputError
from trocar_trainables.media.tables import read_table
from trocar_trainables.reports.data.cholect50 import FPS, label_files

_TABLE = "captions.csv"
_MOST_LEVELS = 4
"""How far above an image its table is looked for."""


class DeclaredTimes:
    """Reads each table once, however many sequences it holds."""

    def __init__(self) -> None:
        self._listed = functools.cache(_listed_seconds)

    def of(self, images: Sequence[Path]) -> list[float] | None:
        """In seconds, for the images of one folder. None unless all of them have a time."""
        folder = images[0].parent
        is_cholect50 = folder.parent.name == "videos" and folder.name in label_files(
            folder.parents[1]
        )
        if is_cholect50 and all(image.stem.isdecimal() for image in images):
            return [int(image.stem) / FPS for image in images]
        for root in images[0].parents[:_MOST_LEVELS]:
            listed = self._listed(root)
            if all(image in listed for image in images):
                return [listed[image] for image in images]
        return None


def _listed_seconds(root: Path) -> dict[Path, float]:
    """The `seconds` column of the `table` format's file, if this folder has one."""
    found = {}
    with suppress(InputError):
        for row in read_table(root / _TABLE, ("image", "seconds")):
            with suppress(ValueError):
                found[root / row["image"].replace("\\", "/")] = float(row["seconds"])
    return {image: seconds for image, seconds in found.items() if 0 <= seconds < math.inf}
