"""Looking through all mask files for their values, and for the traces that tools leave in them."""

import functools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image

from trocar_trainables.common.images import open_image
from trocar_trainables.errors import InputError
from trocar_trainables.segmentation.data.formats.shared.black_and_white import (
    are_black_and_white,
    find_border,
    may_be_blurred,
    thresholded,
)
from trocar_trainables.segmentation.data.formats.shared.folder import Folder
from trocar_trainables.segmentation.data.masks import (
    WHITE,
    MaskValues,
    StoredMask,
    is_jpeg,
    open_mask,
)
from trocar_trainables.segmentation.data.survey import merge_alike
from trocar_trainables.support.progress import progress

Opener = Callable[[Path], StoredMask]

MOST_VALUES = 256
_MANY_SPECKS = 8


@dataclass(frozen=True, slots=True)
class Scan:
    """What one mask holds."""

    values: MaskValues
    white: int | None = None
    """The position of white, or of the id 255, among the values."""
    white_inside: bool = False
    """Whether any white pixel is off the outermost rows and columns."""
    white_edge: bool = False
    """Whether those rows and columns are all white."""
    thin_edge: bool = False
    """Whether that white edge is one pixel wide anywhere."""
    speckled: bool = False
    """Whether many values occur only as specks, as after compression or smooth scaling."""


class _BlurredError(Exception):
    """A mask may be black and white under noise, which only all masks together can show."""


def scan_masks(folder: Folder, files: Sequence[Path]) -> tuple[list[Scan], Opener]:
    """Scan every mask. Also returns how they were opened, which is `open_mask` if as they are."""
    opener: Opener = open_mask
    try:
        scans = _scan_all(files, _open_if_sharp)
    except _BlurredError:
        if are_black_and_white(_images(files)):
            opener = thresholded
            folder.notes.append(
                "The masks are black and white, with noise from JPEG compression or scaling. "
                "Levels from 128 up are taken as white, and the others as black."
            )
        return _scan_all(files, opener), opener
    if not folder.options.classes and (examples := _ones_and_whites(files, scans)):
        if not folder.options.same_class:
            raise InputError(
                f"some masks hold only 0 and 1, such as {examples[0]}, and others only 0 and 255, "
                f"such as {examples[1]}. If both mark the same class, give --same-class. "
                "Otherwise list the classes with --classes FILE; 255 is ignored if it is not there."
            )
        return _scan_all(files, _open_as_white), _open_as_white
    return scans, opener


def _ones_and_whites(files: Sequence[Path], scans: Sequence[Scan]) -> list[Path]:
    """A mask of 0 and 1, and one of 0 and 255, if all masks are of these two kinds."""
    examples = {}
    for file, scan in zip(files, scans, strict=True):
        marks = tuple(each for each in scan.values.ids or scan.values.colors if each != "0")
        if marks != ("255",) or scan.white_inside:
            examples[marks] = file
    examples.pop((), None)
    return [examples["1",], examples["255",]] if set(examples) == {("1",), ("255",)} else []


def _open_as_white(file: Path) -> StoredMask:
    mask = open_mask(file)
    levels = np.array([0 if each == "0" else 255 for each in mask.values.ids], np.uint8)
    return open_mask(file, Image.fromarray(levels.take(mask.places)))


def _images(files: Sequence[Path]) -> Iterator[Image.Image]:
    return map(open_image, progress(files, "Looking for black-and-white masks"))


def _open_if_sharp(file: Path) -> StoredMask:
    image = open_image(file)
    if is_jpeg(image) or may_be_blurred((mask := open_mask(file, image)).values):
        raise _BlurredError
    return mask


def _scan_all(files: Sequence[Path], opener: Opener) -> list[Scan]:
    shared = functools.cache(lambda scan: scan)  # Most scans are equal, so keep one of each.
    scans = []
    problems: list[str] = []
    for file in progress(files, "Reading masks"):
        try:
            mask = opener(file)
        except InputError as error:
            problems += error.problems
            continue
        if len(mask.values.ids or mask.values.colors) > MOST_VALUES:
            raise too_many_values(file)
        scans.append(shared(_scan(mask)))
    if problems:
        raise InputError(*merge_alike(problems))
    return scans


def too_many_values(file: Path) -> InputError:
    return InputError(
        f"{file}: the masks hold too many different values for classes. If they were scaled, "
        "smoothed or once saved as JPEG, export them again without that. If these files are not "
        "the masks, say which are with --masks GLOB. If each value is a class, list them all "
        "with --classes FILE."
    )


def _scan(mask: StoredMask) -> Scan:
    values, places, speckled = mask.values, mask.places, _is_speckled(mask)
    if WHITE in values.colors:
        white = values.colors.index(WHITE)
    elif "255" in values.ids:
        white = values.ids.index("255")
    else:
        return Scan(values, speckled=speckled)
    is_white = places == white
    inside = bool(is_white[1:-1, 1:-1].any())
    return Scan(values, white, inside, *find_border(is_white), speckled)


def _is_speckled(mask: StoredMask) -> bool:
    count, places = len(mask.values.ids or mask.values.colors), mask.places
    # Small consecutive ids are classes, however thin.
    if count <= _MANY_SPECKS or (
        mask.values.ids and int(mask.values.ids[-1 - ("255" in mask.values.ids)]) < 40
    ):
        return False
    corner = places[1:, 1:]
    even = (corner == places[:-1, 1:]) & (corner == places[1:, :-1]) & (corner == places[:-1, :-1])
    pixels, solid = (np.bincount(each.ravel(), minlength=count) for each in (places, corner[even]))
    specks = solid < 0.1 * pixels
    return bool(specks.sum() >= _MANY_SPECKS and pixels[specks].sum() < pixels.sum() / 2)
