"""Giving every frame a mask file that the manifest can name: its own, or one that is drawn."""

import functools
from collections import Counter
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from trocar_trainables.common.images import open_image
from trocar_trainables.errors import InputError
from trocar_trainables.segmentation.data.formats.shared.folder import DRAWN, Folder
from trocar_trainables.segmentation.data.formats.shared.reading import Entry, Reading
from trocar_trainables.segmentation.data.importing.legend import (
    Legend,
    find_legend,
    without_ignored,
)
from trocar_trainables.segmentation.data.importing.output import Output
from trocar_trainables.segmentation.data.importing.scanning import Opener, scan_masks
from trocar_trainables.segmentation.data.listing import IGNORED, is_background
from trocar_trainables.segmentation.data.masks import (
    BLACK,
    WHITE,
    label_of,
    open_mask,
    usual_readings,
)
from trocar_trainables.support.progress import progress
from trocar_trainables.support.wording import some


@dataclass(frozen=True)
class Labelled:
    """The classes, and each entry's mask."""

    legend: Legend
    readings: dict[str, str]
    """Whether the masks hold ids or colours; see `masks.usual_readings`."""
    masks: list[Path]
    """Where each mask is now, which may be the output's draft."""
    shown: list[frozenset[int]]
    """The ids of the classes that each mask shows."""


def label_frames(folder: Folder, reading: Reading, output: Output) -> Labelled:
    """Settle the classes, and draw the masks that need it into `output`."""
    entries = reading.entries
    if any(isinstance(entry.mask, Path) for entry in entries):
        legend, readings, shown = _read_files(folder, reading)
    else:
        legend, readings, shown = without_ignored(reading.classes), {}, {}
    ids = frozenset(each.id for each in legend.classes)
    shared = functools.cache(lambda each: each)  # Most sets are equal, so keep one of each.
    masks = [folder.root / e.mask if isinstance(e.mask, Path) else Path() for e in entries]
    to_draw = [row for row, entry in enumerate(entries) if not isinstance(entry.mask, Path)]
    drawn: set[int] = set()
    for row in progress(to_draw, "Drawing masks"):
        entry = entries[row]
        pixels = entry.mask() if callable(entry.mask) else _all_background(folder, entry, legend)
        masks[row] = output.save_mask(entry, pixels)
        drawn |= (found := set(np.flatnonzero(np.bincount(pixels.ravel())).tolist()))
        shown[row] = shared(ids & found)
    if to_draw:
        folder.notes.append(f"Drew {len(to_draw):,} masks into {DRAWN}/, beside frames.csv.")
    if len(to_draw) == len(entries):
        legend.ignore = [value for value in legend.ignore if value in map(str, drawn)]
    seen = frozenset().union(*shown.values())
    # A reader adds a background in case it is needed.
    legend.classes = [e for e in legend.classes if e.id in seen or e.name != "background"]
    _check_classes(folder, legend, seen)
    return Labelled(legend, readings, masks, [shown[row] for row in range(len(entries))])


def _read_files(
    folder: Folder, reading: Reading
) -> tuple[Legend, dict[str, str], dict[int, frozenset[int]]]:
    """The mask files' legend, readings, and classes by row. Files to mend become drawings."""
    rows = {
        row: folder.root / e.mask
        for row, e in enumerate(reading.entries)
        if isinstance(e.mask, Path)
    }
    scans, opener = scan_masks(folder, list(rows.values()))
    legend = find_legend(folder, reading, list(rows.values()), scans)
    held = Counter(scan.values for scan in scans)
    labels, read = legend.labels, legend.read(held)
    usual = usual_readings(held, labels)
    found = {values: [label_of(value, labels) for value in each] for values, each in read.items()}
    edged = [scan for scan in scans if scan.white_edge]
    has_border = sum(scan.thin_edge for scan in edged) > len(edged) / 2
    if has_border:
        folder.notes.append(
            f"{len(edged):,} masks have a white border of one pixel, as some annotation programs "
            "draw. It is unlabelled, and is ignored."
        )
    white_is_class = any(found[scan.values][scan.white or 0] != IGNORED for scan in edged)
    if opener is not open_mask or (has_border and white_is_class):
        ids = [each.id for each in legend.classes]
        spare = next(number for number in range(IGNORED, -1, -1) if number not in ids)
        table = np.array(ids + [spare] * (IGNORED + 1 - len(ids)))
        for (row, file), scan in zip(rows.items(), scans, strict=True):
            border = spare if has_border and scan.white_edge else None
            mend = functools.partial(_mend, opener, file, labels, usual, table, border)
            reading.entries[row].mask = mend
        # The drawn masks hold ids, which a black or white class colour could be mistaken for.
        plain = [replace(e, color="") if e.color in (BLACK, WHITE) else e for e in legend.classes]
        return Legend(plain, [str(spare)]), {}, {}
    occurring = {value for each in read.values() for value in each}
    legend.ignore = sorted(value for value in occurring if label_of(value, labels) == IGNORED)
    shown = {
        values: frozenset(legend.classes[n].id for n in each if n is not None and n != IGNORED)
        for values, each in found.items()
    }
    return legend, usual, {row: shown[scan.values] for row, scan in zip(rows, scans, strict=True)}


def _mend(
    opener: Opener,
    file: Path,
    labels: dict[str, int],
    usual: dict[str, str],
    ids: NDArray[Any],
    border: int | None,
) -> NDArray[Any]:
    pixels = ids.take(opener(file).labelled(labels, usual))
    if border is not None:
        pixels[[0, -1]] = pixels[:, [0, -1]] = border
    return pixels


def _all_background(folder: Folder, entry: Entry, legend: Legend) -> NDArray[Any]:
    classes = legend.classes
    named = [each for each in classes if is_background(each.name)]
    if not (
        found := named or [e for e in classes if e.color == BLACK or (e.id, e.color) == (0, "")]
    ):
        raise InputError(
            f"{folder.root / entry.image} has no labels, and no class is the background. Give "
            "--unlabelled skip."
        )
    return np.full(open_image(folder.root / entry.image).size[::-1], found[0].id)


def _check_classes(folder: Folder, legend: Legend, seen: frozenset[int]) -> None:
    if len(seen) < 2:
        raise InputError(
            "the masks hold one value only, so there is nothing to segment. If they mark things by "
            "transparency alone, export them with a grey or colour for each class.",
            *folder.all_notes(),
        )
    if len(legend.classes) > IGNORED:
        raise InputError(f"the data has {len(legend.classes)} classes, and {IGNORED} is the most.")
    if legend.ignore:
        folder.notes.append(
            f"Pixels of {some(legend.ignore)} are taken as unlabelled; `data.ignore` in the space "
            "says so."
        )
    if absent := [each.name for each in legend.classes if each.id not in seen]:
        folder.notes.append(f"No mask shows {some(absent)}.")
