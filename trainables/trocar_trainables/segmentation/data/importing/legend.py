"""Working out the classes of mask files, from their values and any list of classes."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from trocar_trainables.errors import InputError
from trocar_trainables.segmentation.data.formats.manifest import label_classes
from trocar_trainables.segmentation.data.formats.shared.class_table import marks_unlabelled
from trocar_trainables.segmentation.data.formats.shared.folder import Folder
from trocar_trainables.segmentation.data.formats.shared.reading import Reading
from trocar_trainables.segmentation.data.importing.scanning import Scan, too_many_values
from trocar_trainables.segmentation.data.listing import SemanticClass, is_background
from trocar_trainables.segmentation.data.masks import (
    BLACK,
    VOC_VOID,
    WHITE,
    MaskValues,
    is_grey,
    label_of,
    usual_readings,
)
from trocar_trainables.support.wording import some

_MOST_UNNAMED = 100


@dataclass
class Legend:
    """The meaning of the values in masks, as `classes.csv` and `data.ignore` will give it."""

    classes: list[SemanticClass]
    ignore: list[str]

    @property
    def labels(self) -> dict[str, int]:
        return label_classes(self.classes, self.ignore)[1]

    def read(self, held: Mapping[MaskValues, int]) -> dict[MaskValues, tuple[str, ...]]:
        """The ids or colours as which training will read each mask's values."""
        labels = self.labels
        usual = usual_readings(held, labels)
        return {values: values.read(labels, usual) for values in held}

    def undeclared(self, held: Mapping[MaskValues, int]) -> set[str]:
        labels = self.labels
        found = {value for values in self.read(held).values() for value in values}
        return {value for value in found if label_of(value, labels) is None}


def without_ignored(classes: Sequence[SemanticClass]) -> Legend:
    """A legend in which classes with names such as `ignore` are ignored values."""
    marks = [each for each in classes if marks_unlabelled(each)]
    ignore = [value for each in marks for value in (str(each.id), each.color) if value]
    return Legend([each for each in classes if each not in marks], ignore)


def find_legend(
    folder: Folder, reading: Reading, files: Sequence[Path], scans: Sequence[Scan]
) -> Legend:
    """The classes that the reading lists if they fit the masks, or else one for each value."""
    held = Counter(scan.values for scan in scans)
    legend = _listed(folder, reading, held) if reading.classes else None
    unknown = legend.undeclared(held) if legend else set()
    if legend is None or unknown:
        pairs = zip(files, scans, strict=True)
        if speckled := next((file for file, scan in pairs if scan.speckled), None):
            raise too_many_values(speckled)
    if legend is None:
        legend = _unnamed(reading, scans)
        if len(legend.classes) > _MOST_UNNAMED:
            raise too_many_values(files[0])
    elif unknown:
        read = legend.read(held)
        first = next(
            f for f, scan in zip(files, scans, strict=True) if unknown & set(read[scan.values])
        )
        folder.notes.append(
            f"The list of classes lacks {some(sorted(unknown))}, found in masks such as {first}. "
            "`trocar check` will refuse them until you add them to classes.csv or data.ignore."
        )
    return legend


def _listed(folder: Folder, reading: Reading, held: Mapping[MaskValues, int]) -> Legend | None:
    """The listed classes, completed with what lists leave unsaid; None if they do not fit."""
    classes = reading.classes
    has_background = any(is_background(each.name) for each in classes)
    has_colors = any(each.color for each in classes)
    ids = {value for values in held for value in values.ids}
    colors = {color for values in held for color in values.colors}
    black_and_white = colors == {BLACK, WHITE}
    if not (reading.has_ids or has_background or has_colors) and (
        str(len(classes)) in ids or len(classes) == 1
    ):
        classes = [replace(each, id=each.id + 1) for each in classes]
        folder.notes.append("The list names no background, so its first class is taken as id 1.")
    legend = without_ignored(classes)
    things = [each for each in legend.classes if each.id > 0]
    if black_and_white and len(things) == 1 and not has_colors and "255" not in legend.labels:
        legend.classes = [replace(e, color=WHITE if e in things else BLACK) for e in legend.classes]
    # What lists leave out is added before any mask is read, since it can decide the reading.
    for marks in (("255", WHITE), *((mark,) for mark in (VOC_VOID, *reading.ignore))):
        if legend.labels.keys().isdisjoint(marks):
            legend.ignore += marks
    in_color = black_and_white or any(e.color in colors and not is_grey(e.color) for e in classes)
    if in_color and BLACK in colors and BLACK not in legend.labels:
        _add_background(legend, BLACK)
    elif unknown := legend.undeclared(held) & {"0", BLACK}:
        _add_background(legend, BLACK if BLACK in unknown else "")
    read = legend.read(held).values()
    found = {value for values in read for value in values} - {"0", BLACK, *legend.ignore}
    if len(unknown := legend.undeclared(held)) <= len(found) / 2:
        return legend
    lacks = f"lacks most of the masks' values ({some(sorted(unknown))})"
    if folder.options.classes:
        raise InputError(f"--classes {folder.options.classes} {lacks}. Add them to it.")
    folder.notes.append(f"But the list {lacks}, so its names are not used.")
    return None


def _add_background(legend: Legend, color: str) -> None:
    """Give the black that a list leaves out to the background, if that has no other value."""
    named = next((each for each in legend.classes if is_background(each.name)), None)
    if named is None:
        taken = {str(each.id) for each in legend.classes} | set(legend.ignore)
        free = next(number for number in range(len(taken) + 1) if str(number) not in taken)
        legend.classes = sorted(
            [*legend.classes, SemanticClass(free, "background", color=color)],
            key=lambda each: each.id,
        )
    elif not named.color:
        legend.classes = [replace(e, color=color) if e is named else e for e in legend.classes]


def _unnamed(reading: Reading, scans: Sequence[Scan]) -> Legend:
    held = {scan.values for scan in scans}
    by_color = not all(values.ids for values in held) or _palettes_are_renumbered(held)
    # White that never leaves the masks' outermost pixels is a line that a tool drew.
    whites: dict[bool, set[str]] = {False: set(), True: set()}
    for scan in set(scans):
        if scan.white is not None:
            values = (scan.values.colors if by_color else ()) or scan.values.ids
            whites[scan.white_inside].add(values[scan.white])
    ignore = whites[False] - whites[True]
    if by_color:
        found = {color for values in held for color in values.colors}
        ignore = (ignore | set(reading.ignore)) & found
        colors = sorted(found - ignore)
        if all(map(is_grey, colors)):  # A palette's greys are the ids.
            ids, marks = _without_255([int(color[1:3], 16) for color in colors])
            named = [
                SemanticClass(n, f"class {n}", color=c) for n, c in zip(ids, colors, strict=False)
            ]
            return Legend(named, sorted(ignore) + [WHITE] * len(marks))
        return Legend(
            [SemanticClass(n, f"class {n}", color=c) for n, c in enumerate(colors)], sorted(ignore)
        )
    ids, marks = _without_255(
        sorted({int(v) for values in held for v in values.ids if v not in ignore})
    )
    return Legend([SemanticClass(n, f"class {n}") for n in ids], sorted(ignore) + marks)


def _without_255(ids: list[int]) -> tuple[list[int], list[str]]:
    """Beside small ids, 255 marks unlabelled pixels. In 0/255 or 0/127/255, it is a class."""
    if len(ids) > 1 and ids[-1] == 255 and 0 < ids[-2] < 3 * len(ids) + 50:
        return ids[:-1], ["255"]
    return ids, []


def _palettes_are_renumbered(held: set[MaskValues]) -> bool:
    """Image optimisers number each palette anew from 0, and then only the colours mean anything."""
    palettes = [values for values in held if values.storage == "palette"]
    shown = defaultdict(set)
    for values in palettes:
        if not values.colors or int(values.ids[-1]) >= len(values.ids):
            return False
        for index, color in zip(values.ids, values.colors, strict=True):
            shown[index].add(color)
    return any(len(colors) > 1 for colors in shown.values())
