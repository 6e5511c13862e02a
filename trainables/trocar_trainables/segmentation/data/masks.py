"""Reading masks as annotation tools save them."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from trocar_trainables.common.images import open_image
from trocar_trainables.errors import InputError
from trocar_trainables.segmentation.data.settings import LARGEST_ID

_MOST_NAMED = 6


def read_mask(path: Path, labels: Mapping[str, int]) -> NDArray[np.uint8]:
    """The label of each pixel, given `Catalogue.labels`."""
    codes, used, values = _decode(path, labels)
    if unknown := [value for value in values if value not in labels]:
        raise InputError(_undeclared(path, unknown))
    table = np.zeros(used[-1] + 1, np.uint8)
    table[used] = [labels[value] for value in values]
    return table.take(codes)


def mask_values(path: Path) -> list[str]:
    """The ids, or the colours as `#rrggbb`, that a mask holds."""
    return _decode(path, {})[2]


def _decode(path: Path, labels: Mapping[str, int]) -> tuple[NDArray[Any], NDArray[Any], list[str]]:
    """A code for each pixel, the codes that occur, and the id or colour that each stands for."""
    image = open_image(path)
    if image.format in ("JPEG", "MPO") or "jpeg" in str(image.info.get("compression")):
        raise InputError(
            f"{path}: a JPEG mask, whose compression changes the ids along every edge. "
            "Export the masks as PNG from the annotation tool."
        )
    if image.mode == "P":
        codes = np.asarray(image)
        used = np.flatnonzero(np.bincount(codes.ravel()))
        values = _palette_values(path, image, used.tolist(), labels)
    elif len(image.getbands()) >= 3:
        packed = np.asarray(image.convert("RGB").convert("RGBX")).view(">u4")[..., 0] >> 8
        found = np.unique(packed)
        codes, used = np.searchsorted(found, packed), np.arange(len(found))
        values = _color_values([f"#{color:06x}" for color in found], labels)
    else:
        codes = _ids(path, image)
        used = np.flatnonzero(np.bincount(codes.ravel()))
        values = [str(number) for number in used]
    return codes, used, values


def _ids(path: Path, image: Image.Image) -> NDArray[Any]:
    stored = np.asarray(image.getchannel(0) if image.mode == "LA" else image)
    ids = stored.astype(np.uint16) if np.isfinite(stored).all() else None
    if ids is None or not np.array_equal(ids, stored):
        raise InputError(
            f"{path}: holds values that are not whole numbers from 0 to {LARGEST_ID}. "
            "Save class ids as an 8-bit or 16-bit PNG."
        )
    return ids


def _color_values(colors: list[str], labels: Mapping[str, int]) -> list[str]:
    """The colours themselves, unless they are grey levels that stand for ids."""
    listed = all(color in labels for color in colors)
    if not listed and all(color[1:3] == color[3:5] == color[5:] for color in colors):
        return [str(int(color[1:3], 16)) for color in colors]
    return colors


def _palette_values(
    path: Path, image: Image.Image, used: list[int], labels: Mapping[str, int]
) -> list[str]:
    """Annotation tools put ids in the indices; image optimisers renumber them and keep colours."""
    palette = bytes(image.getpalette() or []).ljust(768, b"\0")
    indices = [str(index) for index in used]
    shown = _color_values([f"#{palette[3 * i : 3 * i + 3].hex()}" for i in used], labels)
    if len(set(shown)) < len(shown) or not all(value in labels for value in shown):
        return indices
    by_index, by_level = ([labels.get(value) for value in each] for each in (indices, shown))
    if not shown[0].startswith("#") and None not in by_index and by_index != by_level:
        raise InputError(
            f"{path}: its palette shows the indices {', '.join(indices)} as the grey levels "
            f"{', '.join(shown)}, and either could be the ids. Save it as a grey PNG of ids."
        )
    return shown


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
