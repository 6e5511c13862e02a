"""Looking through mask files for their values, and for the traces that tools leave in them."""

import functools
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from scipy.ndimage import maximum_filter, minimum_filter

from trocar_trainables.errors import InputError
from trocar_trainables.media.images import open_image
from trocar_trainables.segmentation.data import masks
from trocar_trainables.segmentation.data.masks import WHITE, MaskValues, StoredMask
from trocar_trainables.segmentation.data.survey import merge_alike
from trocar_trainables.wording import progress

Opener = Callable[[Path], StoredMask]

_MOST_VALUES = 256
_NOISE = 12
"""How far from black or white compression moves the level of a wide area, at most."""
_EVEN = 32
"""The most that the levels within a few pixels of one class differ after compression."""


@dataclass(frozen=True, slots=True)
class Scan:
    """What one mask holds."""

    values: MaskValues
    white_inside: bool
    """Whether any pixel off the outermost rows and columns is white, or has the id 255."""
    border: tuple[bool, bool]
    """See `find_border`."""


def scan_masks(files: Sequence[Path]) -> tuple[list[Scan], Opener]:
    """Scan every mask. Also returns how they were opened, which is `open_mask` if as they are."""
    shared = functools.cache(lambda scan: scan)  # Most scans are equal, so keep one of each.
    # Only all masks together can show that they are black and white under noise.
    are_blurred = functools.cache(lambda: _are_black_and_white(files))
    scans: list[Scan] = []
    problems: list[str] = []
    for file in progress(files, "Reading masks"):
        try:
            mask = (
                None if masks.is_jpeg(image := open_image(file)) else masks.open_mask(file, image)
            )
            if (not mask or _may_be_blurred(mask.values)) and are_blurred():
                restored = map(_thresholded, progress(files, "Restoring masks"))
                return [shared(_scan(each)) for each in restored], _thresholded
            scans.append(shared(_scan(mask or masks.open_mask(file, image))))
        except InputError as error:
            problems += error.problems
    if problems:
        raise InputError(*merge_alike(problems))
    return scans, masks.open_mask


def open_restored(path: Path) -> StoredMask:
    """Open a mask that is known to show one class, and undo any blurring."""
    image = open_image(path)
    if not masks.is_jpeg(image) and not _may_be_blurred(
        (mask := masks.open_mask(path, image)).values
    ):
        return mask
    if masks.is_jpeg(image) and 2 * _NOISE < np.asarray(image.convert("L")).max() < 128:
        raise InputError(f"{path}: a JPEG mask that is not black and white. Export it as PNG.")
    return _thresholded(path)


def find_border(white: NDArray[np.bool_]) -> tuple[bool, bool]:
    """Whether a mask's outermost pixels are all white, and if so only one deep anywhere."""
    outer, inner = (
        each.size > 0 and bool(each[[0, -1]].all() and each[:, [0, -1]].all())
        for each in (white, white[1:-1, 1:-1])
    )
    return outer, outer and not inner


def _thresholded(path: Path) -> StoredMask:
    levels = np.asarray(open_image(path).convert("L"))
    return masks.open_mask(path, Image.fromarray(np.where(levels < 128, 0, 255).astype(np.uint8)))


def _may_be_blurred(values: MaskValues) -> bool:
    """Whether a lossless mask has the levels just below white that blurring leaves."""
    darkest = (min(bytes.fromhex(color[1:])) for color in values.colors)
    return len(values.colors) > 3 and any(255 - _EVEN < level < 255 for level in darkest)


def _are_black_and_white(files: Iterable[Path]) -> bool:
    """Noise changes from pixel to pixel. An even area of another level is a third class."""
    dark = bright = other = between = 0
    for image in map(open_image, files):
        levels = np.asarray(image.convert("L"))
        bright += int((levels >= 128).sum())
        dark += int((levels < 128).sum())
        between += int(((levels >= _EVEN) & (levels <= 255 - _EVEN)).sum())
        low, high = minimum_filter(levels, 3), maximum_filter(levels, 3)
        other += int(((low >= _NOISE) & (high <= 255 - _NOISE) & (high - low <= _EVEN)).sum())
        # Ids such as 1 and 2 are as dark as noise, but exactly even. Black itself may have moved.
        exact = np.bincount(low[low == high], minlength=256)
        other += sum(int(end.sum() - max(end)) for end in (exact[:_NOISE], exact[-_NOISE:]))
        if image.mode != "L":
            other += int((np.asarray(image.convert("HSV"))[..., 1:].min(axis=2) > 2 * _EVEN).sum())
    return other < 0.02 * min(dark, bright) and between < 0.2 * (dark + bright)


def _scan(mask: StoredMask) -> Scan:
    values = mask.values
    own, white = (values.colors, WHITE) if WHITE in values.colors else (values.ids, "255")
    is_white = mask.places == own.index(white) if white in own else np.zeros((1, 1), np.bool_)
    if len(values.ids or values.colors) > _MOST_VALUES:
        raise too_many_values(mask.path)
    return Scan(values, bool(is_white[1:-1, 1:-1].any()), find_border(is_white))


def too_many_values(file: Path) -> InputError:
    return InputError(
        f"{file}: the masks hold too many different values for classes. If they were scaled, "
        "smoothed or once saved as JPEG, export them again without that. If these files are not "
        "the masks, say which are with --masks GLOB. If each value is a class, list them all "
        "with --classes FILE."
    )
