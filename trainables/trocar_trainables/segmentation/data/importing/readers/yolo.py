"""YOLO's polygons, as Roboflow and CVAT export them: `data.yaml`, `images/` and `labels/`."""

import re
from collections.abc import Iterator
from pathlib import Path

from trocar_trainables.errors import InputError
from trocar_trainables.media.tables import read_text
from trocar_trainables.progress import progress
from trocar_trainables.segmentation.data.importing import class_lists, shapes
from trocar_trainables.segmentation.data.importing.class_table import Label
from trocar_trainables.segmentation.data.importing.folder import Entry, Folder, Reading
from trocar_trainables.segmentation.data.importing.readers import coco
from trocar_trainables.wording import some


def read(folder: Folder) -> Reading | None:
    """Read the frames in `images` folders. The rows of YOLO's other tasks look like polygons."""
    texts = {path for path in folder.labels if path.suffix == ".txt" and "labels" in path.parts}
    sources = {path: _text_file(path) for path in folder.frames if texts and "images" in path.parts}
    if texts.isdisjoint(sources.values()):
        return None
    for path in (path for path in folder.files if path.suffix.lower() in (".yaml", ".yml")):
        text = folder.read(path)
        if b"names" in text and re.search(rb"(?m)^[^#\n]*(kpt_shape|task\W+(pose|obb))", text):
            folder.notes.append(f"{path} declares keypoints or boxes, which outline nothing.")
            return None
    lists = class_lists.find_class_lists(folder)
    if len(listed := {class_lists.by_place(each, 0) for each in lists.values()}) > 1:
        raise InputError(
            f"{folder.root}: {some(lists)} list different classes. Name the right one with "
            "--classes FILE, or run init on one export."
        )
    names = {label.id: label.name for each in listed for label in each}
    frames = [
        shapes.Annotated(Entry(image), text, list(_shapes(folder.root / text, names)))
        for image, text in progress(sources.items(), "Reading text files")
        if text in texts
    ]
    if shapes.may_be_boxes(folder, "yolo", frames):
        return None
    seen = {shape.name for frame in frames for shape in frame.shapes}
    labels = next(iter(listed), None) or [Label(n, int(n.split()[1])) for n in sorted(seen)]
    if reading := shapes.read_shapes(folder, "YOLO's text files", frames, labels):
        reading.unlisted = ""  # A frame without a file shows nothing, or was never labelled.
    return reading


def _text_file(image: Path) -> Path:
    parts = list(image.with_suffix(".txt").parts)
    parts[len(parts) - 1 - parts[::-1].index("images")] = "labels"
    return Path(*parts)


def _shapes(file: Path, names: dict[int | None, str]) -> Iterator[shapes.Shape]:
    for number, line in enumerate(read_text(file).splitlines(), 1):
        if not line.strip():
            continue
        try:
            label, *points = map(float, line.split())
            name = names[int(label)] if names else f"class {int(label)}"
            # A box may be followed by a confidence. Keypoints have flags, which may be 2.
            is_box = len(points) in (4, 5)
            if not (is_box or (len(points) > 5 and len(points) % 2 == 0 and max(points) < 2)):
                raise ValueError
        except (ValueError, KeyError, OverflowError):
            raise InputError(
                f"{file}, line {number}: not a listed class's number followed by a polygon, in "
                "fractions of the frame. Keypoints outline nothing. Mend the line, or the list."
            ) from None
        yield shapes.Shape(name, "box" if is_box else "outline", points, _fill)


def _fill(fractions: list[float], size: shapes.Size) -> shapes.Region:
    if len(fractions) > 5:
        return coco.fill([(shapes.corners(fractions) * size).ravel().tolist()], size)
    centre, sides = shapes.corners(fractions[:4]) * size
    return shapes.fill_box([centre - sides / 2, centre + sides / 2 - 1], size)
