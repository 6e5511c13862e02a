"""One picture of a few frames with their masks and class names, to reveal a misreading."""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw
from scipy.ndimage import distance_transform_edt

from trocar_trainables.common.images import bits_needed, read_levels, to_8_bits
from trocar_trainables.errors import InputError
from trocar_trainables.segmentation.data.formats.shared.reading import Entry
from trocar_trainables.segmentation.data.importing.labelling import Labelled
from trocar_trainables.segmentation.data.importing.output import Output
from trocar_trainables.segmentation.data.listing import IGNORED
from trocar_trainables.segmentation.data.masks import label_of, open_mask
from trocar_trainables.segmentation.inference.overlays import (
    LINE,
    class_colors,
    font,
    legend,
    overlay,
    stack,
)

_FRAMES, _COLUMNS = 6, 2
_MOST_TRIED = 30
_PANEL_WIDTH, _GAP = 320, 12
_STEP = 4
"""Names are placed on a grid of this many pixels."""


def draw_preview(
    entries: Sequence[Entry], labelled: Labelled, output: Output
) -> tuple[Image.Image, tuple[int, int]]:
    """The picture, and the width and height of a frame.

    Faulty frames are passed over, since `trocar check` lists them all. Raises `InputError` if
    every frame that was tried is faulty.
    """
    samples = {}
    problems: list[str] = []
    for row in itertools.islice(_candidates(labelled.shown), _MOST_TRIED):
        try:
            samples[row] = _load(entries[row], row, labelled, output)
        except InputError as error:
            problems += error.problems
        if len(samples) == _FRAMES:
            break
    if not samples:
        raise InputError(*problems[:3])
    deep = [int(levels.max()) for levels, _ in samples.values() if levels.dtype != np.uint8]
    bits = bits_needed(max(deep, default=0))
    names = [each.name for each in labelled.legend.classes]
    colors = class_colors(labelled.legend.classes)
    panels = [
        _panel(entries[row], to_8_bits(levels, bits), labels, names, colors)
        for row, (levels, labels) in sorted(samples.items())
    ]
    rows = [_side_by_side(panels[i : i + _COLUMNS], _GAP) for i in range(0, len(panels), _COLUMNS)]
    keys = [f"{each.id} {each.name}" for each in labelled.legend.classes]
    footer = _text("Each frame is beside its labels. Striped pixels are ignored.", rows[0].width)
    height, width = next(iter(samples.values()))[1].shape
    return stack([*rows, legend(keys, colors, rows[0].width), footer]), (width, height)


def _candidates(shown: Sequence[frozenset[int]]) -> Iterator[int]:
    """First frames that together show every class, then frames from all over the data."""
    first = {classes: row for row, classes in reversed(list(enumerate(shown)))}
    missing, rows = frozenset().union(*first), []
    while missing:
        best = max(first, key=lambda classes: len(classes & missing))
        rows.append(first[best])
        missing -= best
    # Steps of the golden ratio spread evenly, however many are taken.
    rows += [int(n * 0.618 % 1 * len(shown)) for n in range(_MOST_TRIED)]
    return iter(dict.fromkeys(rows))


def _load(
    entry: Entry, row: int, labelled: Labelled, output: Output
) -> tuple[NDArray[Any], NDArray[np.uint8]]:
    levels, mask = read_levels(output.frame(entry)), open_mask(labelled.masks[row])
    if mask.places.shape != levels.shape[:2]:
        raise InputError(
            f"{entry.image}: {levels.shape[1]}×{levels.shape[0]} pixels, but its labels are for "
            f"{mask.places.shape[1]}×{mask.places.shape[0]}. Export both at one size."
        )
    known = labelled.legend.labels
    found = (label_of(value, known) for value in mask.values.read(known, labelled.readings))
    table = np.array([IGNORED if label is None else label for label in found], np.uint8)
    return levels, table.take(mask.places)


def _panel(
    entry: Entry,
    pixels: NDArray[np.uint8],
    labels: NDArray[np.uint8],
    names: Sequence[str],
    colors: Sequence[str],
) -> Image.Image:
    height, width = labels.shape
    size = (_PANEL_WIDTH, min(max(round(_PANEL_WIDTH * height / width), 1), 2 * _PANEL_WIDTH))
    frame = Image.fromarray(pixels).resize(size, Image.Resampling.BILINEAR)
    small = np.asarray(Image.fromarray(labels).resize(size, Image.Resampling.NEAREST))
    tinted = np.array(overlay(frame, small, colors))
    stripes = (np.indices(small.shape).sum(axis=0) // 3 % 2 * 255).astype(np.uint8)
    tinted[small == IGNORED] = stripes[small == IGNORED, None]
    named = Image.fromarray(tinted)
    draw = ImageDraw.Draw(named)
    coarse = small[::_STEP, ::_STEP]
    for label in np.unique(coarse[coarse != IGNORED]).tolist():
        # Each name goes where its class is thickest.
        depth = distance_transform_edt(np.pad(coarse == label, 1))[1:-1, 1:-1]
        y, x = np.multiply(np.unravel_index(depth.argmax(), depth.shape), _STEP)
        half = int(font().getlength(names[label]) / 2) + 2
        x, y = min(max(int(x), half), size[0] - half), min(max(int(y), 8), size[1] - 8)
        # A name that is larger than its area would hide it. The legend names those.
        below = small[max(y - 6, 0) : y + 6, max(x - half, 0) : x + half]
        if below.size and (below == label).mean() > 0.75:
            draw.text(
                (x, y), names[label], "white", font(), "mm", stroke_width=2, stroke_fill="black"
            )
    pair = _side_by_side([frame, named], 2)
    return stack([_text(f"{entry.image}   ({entry.split})", pair.width), pair])


def _text(text: str, width: int) -> Image.Image:
    """One line. If it is too long, its start is cut off."""
    line = Image.new("RGB", (width, LINE + 4), "white")
    ImageDraw.Draw(line).text((min(4, width - font().getlength(text)), 5), text, "black", font())
    return line


def _side_by_side(pictures: Sequence[Image.Image], gap: int) -> Image.Image:
    step = pictures[0].width + gap
    size = (step * len(pictures) - gap, max(each.height for each in pictures))
    sheet = Image.new("RGB", size, "white")
    for column, picture in enumerate(pictures):
        sheet.paste(picture, (column * step, 0))
    return sheet
