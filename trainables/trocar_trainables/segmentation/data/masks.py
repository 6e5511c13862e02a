"""Reading masks as annotation tools save them.

A mask's values can be class ids or class colours. Grey levels and palette entries can be either,
so a mask can have several readings. Where they differ, the rest of the data set decides.
"""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from trocar_trainables.errors import InputError
from trocar_trainables.media.images import open_image
from trocar_trainables.segmentation.data.listing import IGNORED
from trocar_trainables.segmentation.data.settings import LARGEST_ID

BLACK, WHITE = "#000000", "#ffffff"
VOC_VOID = "#e0e0c0"
"""The colour of id 255 in PASCAL VOC's palette, which marks unlabelled pixels."""

Labels = Mapping[str, int]
"""The label of each id, in decimal, and of each colour, as `#rrggbb`."""

_MOST_NAMED = 6
_ORDER = {
    "grey": ("ids", "colors"),
    "rgb": ("colors", "ids"),
    "palette": ("colors", "levels", "ids"),
}
"""For each kind of storage, its readings from the likeliest down."""


def grey(level: int) -> str:
    """The colour of a grey level."""
    return "#" + f"{level:02x}" * 3


def is_grey(color: str) -> bool:
    return color[1:3] == color[3:5] == color[5:]


def label_of(value: str, labels: Labels) -> int | None:
    """The label of an id or colour, if it has one. An ignored 255 is an ignored white, too."""
    if value in labels:
        return labels[value]
    if value.startswith("#"):
        other = str(int(value[1:3], 16)) if is_grey(value) else ""
    else:
        other = grey(int(value))
    return IGNORED if labels.get(other) == IGNORED else None


@dataclass(frozen=True, slots=True)
class MaskValues:
    """The values that occur in a mask, as ids and as colours, in the same order."""

    storage: str
    """`grey`, `rgb` or `palette`."""
    ids: tuple[str, ...]
    """Empty if the values cannot be ids."""
    colors: tuple[str, ...]
    """Empty if the values cannot be colours."""

    def readings(self) -> dict[str, tuple[str, ...]]:
        """The values as `ids`, as `colors` and as `levels`, with the likeliest reading first.

        Image optimisers turn a grey picture of ids into a palette of those levels.
        """
        levels: tuple[str, ...] = ()
        if self.storage == "palette" and all(map(is_grey, self.colors)):
            levels = tuple(str(int(color[1:3], 16)) for color in self.colors)
        found = {"ids": self.ids, "colors": self.colors, "levels": levels}
        return {name: found[name] for name in _ORDER[self.storage] if found[name]}

    def read(self, labels: Labels, usual: Mapping[str, str] | None = None) -> tuple[str, ...]:
        """The values in the reading that holds for this mask. Some may be undeclared.

        Args:
            labels: The declared ids and colours.
            usual: The result of `usual_readings`. It decides if the readings give a value to
                different classes. Otherwise the reading with fewer undeclared values holds.
        """
        readings = self.readings()
        found = {name: [label_of(v, labels) for v in values] for name, values in readings.items()}
        differ = any(len(set(each) - {None}) > 1 for each in zip(*found.values(), strict=True))
        if differ and usual and usual.get(self.storage) in readings:
            return readings[usual[self.storage]]
        missing = {name: each.count(None) for name, each in found.items()}
        if min(missing.values()) and missing.get("ids") == min(missing.values()):
            return readings["ids"]
        return readings[min(missing, key=missing.__getitem__)]


@dataclass(frozen=True)
class StoredMask:
    """A decoded mask, whose values have no meaning yet."""

    path: Path
    values: MaskValues
    places: NDArray[Any]
    """For each pixel, the position of its value in `values`."""

    def labelled(self, labels: Labels, usual: Mapping[str, str] | None = None) -> NDArray[np.uint8]:
        """The label of each pixel. Raises `InputError` if a value is undeclared or ambiguous."""
        values = self.values.read(labels, usual)
        found = [label_of(value, labels) for value in values]
        if None in found:
            unknown = [value for value in values if label_of(value, labels) is None]
            raise InputError(_undeclared(self.path, unknown))
        if self.values.storage == "palette" and not values[0].startswith("#"):
            self._refuse_two_sets_of_ids(labels)
        return np.array(found, np.uint8).take(self.places)

    def _refuse_two_sets_of_ids(self, labels: Labels) -> None:
        indices, levels = self.values.ids, self.values.readings().get("levels")
        if not levels or not _fits(levels, labels):
            return
        by_index, by_level = ([label_of(v, labels) for v in each] for each in (indices, levels))
        if None not in by_index and by_index != by_level:
            raise InputError(
                f"{self.path}: its palette shows the indices {', '.join(indices)} as the grey "
                f"levels {', '.join(levels)}, and either could be the ids. Save it as a grey PNG "
                "of ids."
            )


def usual_readings(held: Mapping[MaskValues, int], labels: Labels) -> dict[str, str]:
    """For each kind of storage, the reading that fits the most masks of a data set.

    `held` counts the masks by their values.
    """
    votes: dict[str, Counter[str]] = defaultdict(Counter)
    for values, count in held.items():
        fitting = [name for name, each in values.readings().items() if _fits(each, labels)]
        if "colors" in fitting and not all(map(is_grey, values.colors)):
            fitting = ["colors"]  # A palette's small indices fit by chance, but its colours do not.
        votes[values.storage].update(dict.fromkeys(fitting, count))
    return {kind: max(_ORDER[kind], key=each.__getitem__) for kind, each in votes.items() if each}


def is_jpeg(image: Image.Image) -> bool:
    return image.format in ("JPEG", "MPO") or "jpeg" in str(image.info.get("compression"))


def open_mask(path: Path, image: Image.Image | None = None) -> StoredMask:
    """Find the values in a mask file, or in `image` if the file has been opened already."""
    image = image or open_image(path)
    if is_jpeg(image):
        raise InputError(
            f"{path}: a JPEG mask, whose compression changes the ids along every edge. Export the "
            "masks as PNG from the annotation tool. Only black-and-white ones can be restored, "
            "which `trocar init` does."
        )
    if len(image.getbands()) >= 3:
        packed = np.asarray(image.convert("RGB").convert("RGBX")).view(">u4")[..., 0] >> 8
        found = np.unique(packed)
        colors = tuple(f"#{color:06x}" for color in found.tolist())
        ids = tuple(map(str, (found & 255).tolist())) if all(map(is_grey, colors)) else ()
        return StoredMask(path, MaskValues("rgb", ids, colors), np.searchsorted(found, packed))
    codes = _ids(path, image)
    occurs = np.bincount(codes.ravel()) > 0
    used = np.flatnonzero(occurs).tolist()
    if image.mode == "P":
        palette = bytes(image.getpalette() or []).ljust(768, b"\0")
        colors = tuple(f"#{palette[3 * i : 3 * i + 3].hex()}" for i in used)
        storage, colors = "palette", colors if len(set(colors)) == len(colors) else ()
    elif image.mode == "1":
        storage, colors = "grey", tuple(grey(255 * level) for level in used)
    else:
        storage, colors = "grey", tuple(map(grey, used)) if used[-1] < 256 else ()
    places = (np.cumsum(occurs) - 1).astype(np.uint16).take(codes)
    return StoredMask(path, MaskValues(storage, tuple(map(str, used)), colors), places)


def _fits(values: Sequence[str], labels: Labels) -> bool:
    return all(label_of(value, labels) is not None for value in values)


def _ids(path: Path, image: Image.Image) -> NDArray[Any]:
    stored = np.asarray(image.getchannel(0) if image.mode == "LA" else image)
    if stored.dtype == np.uint8:
        return stored
    ids = stored.astype(np.uint16) if np.isfinite(stored).all() else None
    if ids is None or not np.array_equal(ids, stored):
        raise InputError(
            f"{path}: holds values that are not whole numbers from 0 to {LARGEST_ID}. "
            "Save class ids as an 8-bit or 16-bit PNG."
        )
    return ids


def _undeclared(path: Path, values: list[str]) -> str:
    kind = "colour" if values[0].startswith("#") else "id"
    named = ", ".join(f"'{value}'" if kind == "colour" else value for value in values[:_MOST_NAMED])
    if len(values) > _MOST_NAMED:
        return (
            f"{path}: {len(values)} undeclared {kind}s, such as {named}. Declare them in "
            "classes.csv or, if the mask was scaled or smoothed, export it again without that."
        )
    return (
        f"{path}: undeclared {kind} {named}. Declare it in classes.csv, or ignore its pixels by "
        f"adding {named} to data.ignore."
    )
