"""One picture of a few frames with their masks and class names, to reveal a misreading."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from PIL.Image import Image as Picture

from trocar_trainables.errors import InputError
from trocar_trainables.media.images import bits_needed, read_levels, to_8_bits
from trocar_trainables.segmentation.data.formats.manifest import label_classes
from trocar_trainables.segmentation.data.importing.folder import Entry
from trocar_trainables.segmentation.data.importing.output import Legend, Output
from trocar_trainables.segmentation.data.listing import IGNORED
from trocar_trainables.segmentation.data.masks import label_of, open_mask
from trocar_trainables.segmentation.inference import overlays

_FRAMES, _COLUMNS = 6, 2
_MOST_TRIED = 30
_PANEL_WIDTH, _GAP = 320, 12


def draw_preview(entries: Sequence[Entry], known: Legend, output: Output) -> tuple[Picture, int]:
    """The picture, and a frame's longer side. Faulty frames are left to `trocar check`."""
    samples = {}
    problems: list[str] = []
    for row in _candidates([entry.shows for entry in entries])[:_MOST_TRIED]:
        try:
            samples[row] = _load(entries[row], known, output)
        except InputError as error:
            problems += error.problems
        if len(samples) == _FRAMES:
            break
    if not samples:
        raise InputError(*problems[:3])
    deep = [int(levels.max()) for levels, _ in samples.values() if levels.dtype != np.uint8]
    bits = bits_needed(max(deep, default=0))
    colors = overlays.class_colors(known.classes)
    panels = [
        _panel(
            f"{entries[row].image}   ({entries[row].split})",
            to_8_bits(levels, bits),
            labels,
            colors,
        )
        for row, (levels, labels) in sorted(samples.items())
    ]
    rows = [
        overlays.side_by_side(panels[i : i + _COLUMNS], _GAP)
        for i in range(0, len(panels), _COLUMNS)
    ]
    keys = [f"{each.id} {each.name}" for each in known.classes]
    rows.append(overlays.legend(keys, colors, rows[0].width))
    note = "Frames are beside their labels. Striped pixels are ignored."
    rows.append(overlays.caption(note, rows[0].width, margin=2))
    return overlays.stack(rows), max(next(iter(samples.values()))[1].shape)


def _candidates(shown: Sequence[frozenset[int]]) -> list[int]:
    """First frames that together show every class, then frames from all over the data."""
    first = {classes: row for row, classes in reversed(list(enumerate(shown)))}
    missing, rows = frozenset().union(*first), []
    while missing:
        best = max(first, key=lambda classes: len(classes & missing))
        rows.append(first[best])
        missing -= best
    # Steps of the golden ratio spread evenly, however many are taken.
    rows += [int(n * 0.618 % 1 * len(shown)) for n in range(_MOST_TRIED)]
    return list(dict.fromkeys(rows))


def _load(entry: Entry, known: Legend, output: Output) -> tuple[NDArray[Any], NDArray[np.uint8]]:
    levels, mask = read_levels(output.frame(entry)), open_mask(Path(str(entry.mask)))
    if mask.places.shape != levels.shape[:2]:
        raise InputError(
            f"{entry.image}: {levels.shape[1]}×{levels.shape[0]} pixels, but its labels are for "
            f"{mask.places.shape[1]}×{mask.places.shape[0]}. Export both at one size."
        )
    labels = label_classes(known.classes, known.ignore)[1]
    found = (label_of(value, labels) for value in mask.values.read(labels, known.readings))
    table = np.array([IGNORED if label is None else label for label in found], np.uint8)
    return levels, table.take(mask.places)


def _panel(title: str, pixels: NDArray[Any], labels: NDArray[Any], colors: list[str]) -> Picture:
    height, width = labels.shape
    size = (_PANEL_WIDTH, min(max(round(_PANEL_WIDTH * height / width), 1), 2 * _PANEL_WIDTH))
    frame = Image.fromarray(pixels).resize(size, Image.Resampling.BILINEAR)
    small = np.asarray(Image.fromarray(labels).resize(size, Image.Resampling.NEAREST))
    tinted = np.array(overlays.overlay(frame, small, colors))
    stripes = (np.indices(small.shape).sum(axis=0) // 3 % 2 * 255).astype(np.uint8)
    tinted[small == IGNORED] = stripes[small == IGNORED, None]
    pair = overlays.side_by_side([frame, Image.fromarray(tinted)], 2)
    return overlays.stack([overlays.caption(title, pair.width, margin=2), pair])
