"""Giving mask files the classes that the lists in their folder name."""

import functools
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from trocar_trainables.errors import InputError
from trocar_trainables.segmentation.data.formats.shared.class_lists import (
    ClassList,
    find_class_lists,
)
from trocar_trainables.segmentation.data.formats.shared.class_table import ClassTable
from trocar_trainables.segmentation.data.formats.shared.folder import Folder
from trocar_trainables.segmentation.data.formats.shared.reading import Reading
from trocar_trainables.segmentation.data.masks import BLACK, WHITE, open_mask
from trocar_trainables.support.wording import some


def with_listed_classes(folder: Folder, reading: Reading) -> Reading:
    """Add the classes of the folder's lists to a reading of mask files.

    If the lists number or colour a class differently, each mask follows the list nearest to it,
    and is drawn again with common ids.
    """
    if not (lists := find_class_lists(folder)):
        return reading
    table = ClassTable(label for each in lists for label in each.labels)
    source = f"Took the classes from {some([each.path for each in lists], 2)}"
    if all(table.holds(label) for each in lists for label in each.labels):
        reading.classes, reading.has_ids = list(table), any(each.has_ids for each in lists)
        folder.notes.append(f"{source}.")
        return reading
    by_folder: dict[Path, list[ClassList]] = {}
    for each in lists:
        by_folder.setdefault(Path() if folder.options.classes else each.path.parent, []).append(
            each
        )
    marks = dict.fromkeys([*reading.ignore, "255", WHITE], table.unlabelled().id)
    for entry in reading.entries:
        if isinstance(mask := entry.mask, Path):
            near = next(filter(None, map(by_folder.get, mask.parents)), [])
            folder.used.add(mask)
            ids = _common_ids(folder, mask, near, table)
            entry.mask = functools.partial(_redraw, folder.root / mask, marks | ids, near[0].path)
    reading.classes = list(table)
    folder.notes.append(f"{source}. Their ids or colours differ, so classes are matched by name.")
    return reading


def _common_ids(
    folder: Folder, mask: Path, near: list[ClassList], table: ClassTable
) -> dict[str, int]:
    """The id in `table` of each id and colour in the lists nearest to a mask."""
    if not near:
        raise InputError(
            f"{folder.root / mask}: no list of classes lies beside or above it, and the folder's "
            "lists disagree. Restore its list, or name one for all masks with --classes FILE."
        )
    ids: dict[str, int] = {}
    for label in (label for each in near for label in each.labels):
        for value in filter(None, (str(label.id), label.color)):
            if ids.setdefault(value, table[label.name].id) != table[label.name].id:
                raise InputError(
                    f"{some([folder.root / each.path for each in near])}: {value} stands for two "
                    f"classes, one of them {label.name!r}. Give each class its own id and colour, "
                    "or name the right list with --classes FILE."
                )
    black = BLACK if any(value.startswith("#") for value in ids) else "0"
    return ids if black in ids else {black: table.background().id} | ids


def _redraw(file: Path, ids: dict[str, int], listed_in: Path) -> NDArray[Any]:
    mask = open_mask(file)
    values = mask.values.read(ids)
    if unknown := [value for value in values if value not in ids]:
        raise InputError(f"{file}: holds {some(unknown)}, which {listed_in} does not list. Add it.")
    return np.array([ids[value] for value in values]).take(mask.places)
