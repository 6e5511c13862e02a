"""Traces in black-and-white masks: blurring by JPEG or by scaling, and a white border."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from trocar_trainables.common.images import open_image
from trocar_trainables.errors import InputError
from trocar_trainables.segmentation.data.masks import MaskValues, StoredMask, is_jpeg, open_mask

_NEARLY_WHITE = 224
_NOISE = 12
"""How far from black or white compression moves the level of a wide area, at most."""
_EVEN = 32
"""The most that the levels within a few pixels of one class differ after compression."""


def may_be_blurred(values: MaskValues) -> bool:
    """Whether a lossless mask has the levels just below white that blurring leaves."""
    darkest = (min(bytes.fromhex(color[1:])) for color in values.colors)
    return len(values.colors) > 3 and any(_NEARLY_WHITE <= level < 255 for level in darkest)


def are_black_and_white(images: Iterable[Image.Image]) -> bool:
    """Whether masks show nothing but black and white areas, with noise along their edges.

    Noise changes from pixel to pixel. An even area of any other level or colour is a third class.
    """
    dark = bright = other = between = 0
    for image in images:
        levels = np.asarray(image.convert("L"))
        bright += int((levels >= 128).sum())
        dark += int((levels < 128).sum())
        between += int(((levels > 255 - _NEARLY_WHITE) & (levels < _NEARLY_WHITE)).sum())
        other += _even_pixels(levels)
        if image.mode != "L":
            other += int((np.asarray(image.convert("HSV"))[..., 1:].min(axis=2) > 2 * _EVEN).sum())
    return other < 0.02 * min(dark, bright) and between < 0.2 * (dark + bright)


def thresholded(path: Path, image: Image.Image | None = None) -> StoredMask:
    """A mask with every pixel as 0 or 255, whichever is nearer."""
    levels = np.asarray((image or open_image(path)).convert("L"))
    return open_mask(path, Image.fromarray(np.where(levels < 128, 0, 255).astype(np.uint8)))


def open_restored(path: Path) -> StoredMask:
    """Open a mask that is known to show one class, and undo any blurring."""
    image = open_image(path)
    if not is_jpeg(image) and not may_be_blurred((mask := open_mask(path, image)).values):
        return mask
    if is_jpeg(image) and 2 * _NOISE < np.asarray(image.convert("L")).max() < 128:
        raise InputError(f"{path}: a JPEG mask that is not black and white. Export it as PNG.")
    return thresholded(path, image)


def find_border(white: NDArray[np.bool_]) -> tuple[bool, bool]:
    """Whether a mask's outermost pixels are all white, and if so only one deep anywhere."""
    outer, inner = (
        each.size > 0 and bool(each[[0, -1]].all() and each[:, [0, -1]].all())
        for each in (white, white[1:-1, 1:-1])
    )
    return outer, outer and not inner


def _even_pixels(levels: NDArray[np.uint8]) -> int:
    """How many pixels lie in the middle of 3 × 3 that are even, and neither black nor white."""
    if min(levels.shape) < 3:
        return 0
    low = high = levels
    for _ in range(2):
        low = np.minimum(np.minimum(low[:-2], low[1:-1]), low[2:]).T
        high = np.maximum(np.maximum(high[:-2], high[1:-1]), high[2:]).T
    grey = (low >= _NOISE) & (high <= 255 - _NOISE) & (high - low <= _EVEN)
    # Ids such as 1 and 2 are as dark as noise, but exactly even. Black itself may have moved.
    exact = np.bincount(low[low == high], minlength=256)
    nearly = sum(int(end.sum() - max(end)) for end in (exact[:_NOISE], exact[-_NOISE:]))
    return int(grey.sum()) + nearly
