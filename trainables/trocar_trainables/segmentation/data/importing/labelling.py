"""Giving every frame a mask file that the manifest can name: its own, or one that is drawn."""

import functools
import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from trocar_trainables.errors import InputError
from trocar_trainables.progress import progress
from trocar_trainables.segmentation.data import masks
from trocar_trainables.segmentation.data.formats.manifest import label_classes
from trocar_trainables.segmentation.data.importing.class_lists import find_class_lists
from trocar_trainables.segmentation.data.importing.class_table import ClassTable, Label
from trocar_trainables.segmentation.data.importing.folder import Entry, Folder, Reading
from trocar_trainables.segmentation.data.importing.meanings import (
    Opener,
    Scan,
    find_meaning,
    scan_masks,
)
from trocar_trainables.segmentation.data.importing.naming import names_masks
from trocar_trainables.segmentation.data.importing.output import Legend, Output
from trocar_trainables.segmentation.data.importing.shapes import frame_size
from trocar_trainables.segmentation.data.listing import IGNORED, folded
from trocar_trainables.segmentation.data.masks import BLACK, WHITE, MaskValues
from trocar_trainables.wording import counted, some

_EXPORTED_LISTS = ("labelmap.txt", "label_colors.txt", "obj_class_to_machine_color.json")
"""CVAT and Supervisely write these, and an empty mask for a frame that nobody labelled."""

Ids = tuple[int | None, ...]
"""The class id of each value in a mask. None for one that a list lacks."""


def settle_unlabelled(folder: Folder, reading: Reading) -> int:
    """Keep or leave out the frames without labels. Returns how many frames there were in all."""
    entries, form = reading.entries, functools.cache(lambda place: re.sub(r"\d+", "", str(place)))
    places = {entry.image.parent for entry in entries}
    forms = set(map(form, places))
    used = folder.used.union(*((entry.image, entry.mask) for entry in entries))
    picked = set(folder.frames).difference(folder.labels if folder.options.masks else ())
    picked = set() if folder.has_unread_labels else picked
    among, elsewhere = list[Entry](), list[Entry]()
    for path in (path for path in folder.images if path not in used):
        # An image that nothing lists is a frame if it lies as frames do, but for folders' numbers.
        if path not in picked or form(path.parent) not in forms or names_masks([path.stem]):
            folder.remarks["Left out images that are neither frames nor masks in use"].append(path)
        elif path.parent in places or len(places) == len(entries):
            among.append(Entry(path))
        else:
            elsewhere.append(Entry(path))
    reading.entries = everything = entries + among + elsewhere
    _keep_or_skip(folder, reading, [entry for entry in entries if not entry.mask], reading.empty)
    _keep_or_skip(folder, reading, among, reading.unlisted)
    _keep_or_skip(folder, reading, elsewhere, "skip")
    return len(everything)


def _keep_or_skip(folder: Folder, reading: Reading, bare: Sequence[Entry], declared: str) -> None:
    if not bare:
        return
    frames = f"{counted(len(bare), 'frame')} without labels ({some([e.name for e in bare], 3)})"
    if not (meaning := folder.options.unlabelled or declared):
        raise InputError(
            f"{folder.root}: found {frames}. Give --unlabelled skip if nobody labelled them, or "
            "--unlabelled background if they show no class."
        )
    folder.notes.append(f"Left out {frames}." if meaning == "skip" else f"Kept {frames}.")
    dropped = {entry.image for entry in bare if meaning == "skip"}
    reading.entries = [entry for entry in reading.entries if entry.image not in dropped]


def label_frames(folder: Folder, reading: Reading, output: Output) -> Legend:
    """Settle the classes, give each entry a mask's absolute path, and note what it shows."""
    table, legend = (reading.table, None) if reading.table else _read_files(folder, reading)
    if not legend:
        shared = functools.cache(lambda each: each)  # Most sets are equal, so keep one of each.
        for entry in progress(reading.entries, "Drawing masks"):
            draw = entry.mask if callable(entry.mask) else None
            ids = draw() if draw else np.full(frame_size(folder, entry)[::-1], table.background)
            entry.mask = output.save_mask(entry, ids)
            entry.shows = shared(frozenset(np.flatnonzero(np.bincount(ids.ravel())).tolist()))
        has_void = any(table.unlabelled in entry.shows for entry in reading.entries)
        legend = Legend(table.classes, [table.unlabelled] if has_void else [], {})
    empty = [e for e in reading.entries if e.shows <= {table.background, table.unlabelled}]
    is_export = any(path.name in _EXPORTED_LISTS for path in folder.files)
    is_doubtful = is_export or 0.5 < len(empty) / len(reading.entries) < 1
    if folder.options.unlabelled == "skip" or (is_doubtful and not folder.options.unlabelled):
        _keep_or_skip(folder, reading, empty, reading.empty)
    seen = frozenset[int]().union(*{entry.shows for entry in reading.entries}) - {table.unlabelled}
    # The table adds a background in case it is needed.
    legend.classes = [e for e in legend.classes if e.id in seen or e.name != "background"]
    if len(seen) < 2:
        raise InputError(
            "the masks hold one value only, so there is nothing to segment. If they mark things by "
            "transparency alone, export them with a grey or colour for each class.",
            *folder.all_notes(),
        )
    if len(legend.classes) > IGNORED:
        raise InputError(f"the data has {len(legend.classes)} classes, and {IGNORED} is the most.")
    if legend.ignore:
        folder.notes.append(f"Pixels of {some(legend.ignore)} are unlabelled; see `data.ignore`.")
    if absent := [each.name for each in legend.classes if each.id not in seen]:
        folder.notes.append(f"No mask shows {some(absent)}.")
    return legend


def _read_files(folder: Folder, reading: Reading) -> tuple[ClassTable, Legend | None]:
    """The classes of mask files, and a legend if training can read the files as they are."""
    files = {e.mask: e for e in reading.entries if isinstance(e.mask, Path)}
    scanned, opener = scan_masks([folder.root / file for file in files])
    scans = dict(zip(files, scanned, strict=True))
    table, ids = _by_nearest_list(folder, reading, scans)
    edged = [scan.border[1] for scan in scanned if scan.border[0]]
    if has_border := sum(edged) > len(edged) / 2:
        folder.notes.append(f"{len(edged):,} masks have a white border of one pixel, now ignored.")
    legend = None
    if opener is masks.open_mask and all(entry.mask for entry in reading.entries):
        legend = _legend(table, Counter((scans[file].values, ids[file]) for file in files))
    if legend and has_border and {255, WHITE}.isdisjoint(legend.ignore):
        legend = None  # White is a class too, so only a new mask can leave the border out.
    for file, entry in files.items():
        if None in ids[file]:
            lacks = f"list of classes lacks {some(_with(table, scans[file].values, ids[file]))}"
            if not legend:
                raise folder.fault(file, f"the {lacks}. Add it there.")
            folder.remarks[f"The {lacks}, so `check` will refuse"].append(file)
        entry.shows = frozenset(number for number in ids[file] if number is not None)
        border = table.unlabelled if has_border and scans[file].border[0] else None
        draw = functools.partial(_redraw, opener, folder.root / file, ids[file], border)
        entry.mask = folder.root / file if legend else draw
    return table, legend


def _legend(table: ClassTable, meant: Counter[tuple[MaskValues, Ids]]) -> Legend | None:
    """A legend with which training gives these values these ids, if there is one."""
    marks = {v for values, own in meant for v in _with(table, values, own, table.unlabelled)}
    void: list[int | str] = [int(each) if each.isdecimal() else each for each in sorted(marks)]
    classes, known = label_classes(table.classes, void)
    usual = masks.usual_readings(Counter(values for values, _ in meant.elements()), known)
    ids = {None: None, IGNORED: table.unlabelled} | {n: each.id for n, each in enumerate(classes)}
    read = {
        (e, tuple(ids[masks.label_of(v, known)] for v in e.read(known, usual))) for e, _ in meant
    }
    return Legend(classes, void, usual) if read == meant.keys() else None


def _with(table: ClassTable, values: MaskValues, ids: Ids, number: int | None = None) -> list[str]:
    """A mask's values that have this id, as colours if it holds the classes' colours."""
    in_color = not values.ids or any(each.color in values.colors for each in table.classes)
    own = values.colors if in_color else values.ids
    return [value for value, each in zip(own, ids, strict=True) if each == number]


def _by_nearest_list(
    folder: Folder, reading: Reading, scans: dict[Path, Scan]
) -> tuple[ClassTable, dict[Path, Ids]]:
    """The classes, and each mask's ids. Lists beside or above a mask come first."""
    lists = find_class_lists(folder)
    known = {label.color for label in reading.known} | {WHITE}
    # Other data from the same annotation tool has the same file names, but other classes.
    fitting = sum(known.issuperset(scan.values.colors) for scan in scans.values())
    if reading.known and not lists and fitting > len(scans) / 2:
        lists = {Path("the published list"): tuple(reading.known)}
    beside: dict[Path | None, dict[Path, Sequence[Label]]] = defaultdict(dict)
    for path, listed in lists.items():
        beside[path.parent][path] = listed
    groups: dict[Path | None, dict[Path, Scan]] = defaultdict(dict)
    for file, scan in scans.items():
        groups[next((place for place in file.parents if place in beside), None)][file] = scan
    labels, found = list[Label](), dict[Path, tuple[Label | None, ...]]()
    for place, own in groups.items():
        more, meant = find_meaning(folder, own, beside.get(place, lists))
        labels += more
        found |= {file: meant[scan.values] for file, scan in own.items()}
    black = (e.name for e in labels if e.color == BLACK or (e.id, e.color) == (0, ""))
    table = ClassTable(labels, folder.options.same_class, next(black, ""))
    ids = functools.cache(lambda own: tuple(e and table.ids[folded(e.name)] for e in own))
    return table, {file: ids(own) for file, own in found.items()}


def _redraw(opener: Opener, file: Path, ids: Sequence[Any], border: int | None) -> NDArray[Any]:
    pixels = np.array(ids).take(opener(file).places)
    if border is not None:
        pixels[[0, -1]] = pixels[:, [0, -1]] = border
    return pixels
