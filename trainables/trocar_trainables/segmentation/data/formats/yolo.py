"""YOLO's polygons, as Roboflow and CVAT export them: `data.yaml`, `images/` and `labels/`."""

import functools
from collections.abc import Iterator
from pathlib import Path

from trocar_trainables.common.tables import read_text
from trocar_trainables.errors import InputError
from trocar_trainables.segmentation.data.formats import coco
from trocar_trainables.segmentation.data.formats.shared.class_lists import (
    ClassList,
    find_class_lists,
    read_class_list,
)
from trocar_trainables.segmentation.data.formats.shared.class_table import Label
from trocar_trainables.segmentation.data.formats.shared.folder import Folder
from trocar_trainables.segmentation.data.formats.shared.reading import Entry, Reading
from trocar_trainables.segmentation.data.formats.shared.shapes import (
    Annotated,
    Region,
    Shape,
    Size,
    corners,
    fill_box,
    read_shapes,
)
from trocar_trainables.support.progress import progress

_BOX_NUMBERS = 4


def read(folder: Folder) -> Reading | None:
    """Read the frames in `images` folders. One without a text file shows only background."""
    texts = {path for path in folder.labels if path.suffix == ".txt" and "labels" in path.parts}
    sources = {path: _text_file(path) for path in folder.frames if texts and "images" in path.parts}
    if texts.isdisjoint(sources.values()):
        return None
    listed = _class_list(folder)
    names = {label.id: label.name for label in listed.labels} if listed else {}
    places = {text.parent for text in texts}
    frames = [
        Annotated(
            Entry(image, None),
            text,
            list(_shapes(folder.root / text, names)) if text in texts else [],
        )
        for image, text in progress(sources.items(), "Reading text files")
        if text.parent in places
    ]
    if all(shape.is_box for frame in frames for shape in frame.shapes):
        folder.notes.append("Left out YOLO's text files, which outline nothing.")
        return None
    seen = {shape.name for frame in frames for shape in frame.shapes}
    labels = (
        listed.labels if listed else [Label(name, int(name.split()[1])) for name in sorted(seen)]
    )
    return read_shapes(folder, "YOLO's polygons", frames, labels, layered=False)


def _text_file(image: Path) -> Path:
    parts = list(image.with_suffix(".txt").parts)
    parts[len(parts) - 1 - parts[::-1].index("images")] = "labels"
    return Path(*parts)


def _class_list(folder: Folder) -> ClassList | None:
    settings = (path for path in folder.files if path.suffix.lower() in (".yaml", ".yml"))
    found = [
        read_class_list(folder, path, is_list=False)
        for path in settings
        if not folder.options.classes
    ]
    lists = list(filter(None, found)) or find_class_lists(folder)
    if other := next((each for each in lists if each.labels != lists[0].labels), None):
        raise InputError(
            f"{folder.root}: {lists[0].path} and {other.path} list different classes. Name the "
            "right one with --classes FILE, or run init on one export."
        )
    return lists[0] if lists else None


def _shapes(file: Path, names: dict[int | None, str]) -> Iterator[Shape]:
    for number, line in enumerate(read_text(file).splitlines(), 1):
        try:
            numbers = [float(each) for each in line.split()]
        except ValueError:
            numbers = [-1]
        if not numbers:
            continue
        label, *points = numbers
        if len(points) < _BOX_NUMBERS or not label.is_integer() or (names and label not in names):
            raise InputError(
                f"{file}, line {number}: not a listed class's number, followed by coordinates. "
                "Mend the line, or the list of classes."
            )
        name = names.get(int(label), f"class {label:.0f}")
        yield Shape(name, functools.partial(_fill, points), len(points) == _BOX_NUMBERS)


def _fill(fractions: list[float], size: Size) -> Region:
    points = corners(fractions) * size
    if len(fractions) == _BOX_NUMBERS:
        centre, sides = points
        return fill_box([centre - sides / 2, centre + sides / 2 - 1], size)
    return coco.fill([points.ravel().tolist()], size)
