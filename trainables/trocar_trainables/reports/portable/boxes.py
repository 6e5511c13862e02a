"""Cutting regions out of a frame."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from PIL import Image


def fit_box(box: Sequence[float], width: int, height: int) -> tuple[int, int, int, int]:
    """Round an inclusive (xmin, ymin, xmax, ymax) and clip it to the frame."""
    left, top, right, bottom = (round(value) for value in box)
    # Labelling tools overrun the frame a little. More means that the frames were rescaled.
    if max(-left, right - width) > width / 10 or max(-top, bottom - height) > height / 10:
        raise ValueError(f"the box {list(box)} lies well outside the {width}×{height} frame")
    left, top = max(left, 0), max(top, 0)
    right, bottom = min(right, width - 1), min(bottom, height - 1)
    if right <= left or bottom <= top:
        raise ValueError(f"the box {list(box)} is empty")
    return left, top, right, bottom


def cut_crops(
    frame: NDArray[np.uint8], boxes: Sequence[Sequence[float]], size: int
) -> NDArray[np.uint8]:
    """From height × width × RGB to boxes × RGB × size × size."""
    crops = []
    for box in boxes:
        left, top, right, bottom = fit_box(box, frame.shape[1], frame.shape[0])
        crop = Image.fromarray(frame[top : bottom + 1, left : right + 1])
        crops.append(np.asarray(crop.resize((size, size), Image.Resampling.BILINEAR)))
    return np.stack(crops).transpose(0, 3, 1, 2)
