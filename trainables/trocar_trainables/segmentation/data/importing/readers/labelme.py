"""labelme's JSON files, one for each frame. `layouts` reads the folders that it exports."""

import base64
import functools
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

from trocar_trainables.segmentation.data.importing import shapes
from trocar_trainables.segmentation.data.importing.class_lists import by_place, find_class_lists
from trocar_trainables.segmentation.data.importing.folder import Entry, Folder, Reading


@dataclass(slots=True)
class _Shape:
    label: str
    points: list[tuple[float, float]]
    shape_type: str | None = None
    mask: str | None = None


@dataclass(slots=True)
class _File:
    shapes: list[_Shape]
    imagePath: str | None = None  # noqa: N815
    imageData: str | None = None  # noqa: N815
    imageWidth: int | None = None  # noqa: N815
    imageHeight: int | None = None  # noqa: N815


def read(folder: Folder) -> Reading | None:
    """labelme saves a file only for a frame that somebody labelled, so an empty one is meant."""
    beside = {path.with_suffix(""): path for path in folder.frames}
    frames = []
    for path, document in folder.json_files("shapes"):
        if not {"imagePath", "imageData"} & set(document):
            continue
        file = folder.validated(path, document, _File)
        written = Path((file.imagePath or path.stem).replace("\\", "/"))
        # Users rename a frame and its file together, which leaves `imagePath` behind.
        entry = Entry(beside.get(path.with_suffix(""), written))
        entry.content = functools.partial(_embedded, folder, path) if file.imageData else None
        own = [shapes.Shape(s.label, _kind(s), s, _fill, n) for n, s in enumerate(file.shapes)]
        size = (file.imageWidth or 0, file.imageHeight or 0)
        frames.append(shapes.Annotated(entry, path, own, size))
    lists = find_class_lists(folder) if frames else {}
    labels = [
        label
        for path, each in lists.items()
        if path.name not in ("label_names.txt", "info.yaml")  # These number one frame's classes.
        for label in by_place(each)
    ]
    reading = shapes.read_shapes(folder, "labelme's JSON files", frames, labels)
    return reading and replace(reading, empty="background")


def _kind(shape: _Shape) -> str:
    is_polygon = shape.shape_type in (None, "polygon") and len(shape.points) > 2
    if is_polygon or shape.shape_type in ("circle", "mask"):
        return "outline"
    return "box" if shape.shape_type == "rectangle" else "mark"


def _embedded(folder: Folder, path: Path) -> bytes:
    return base64.b64decode(folder.read_json(path)["imageData"])


def _fill(shape: _Shape, size: shapes.Size) -> shapes.Region:
    if shape.shape_type == "rectangle":
        return shapes.fill_box(shape.points, size)
    if shape.shape_type == "circle":
        centre, on_edge = shapes.corners(shape.points)
        radius, canvas = np.linalg.norm(centre - on_edge), Image.new("1", size)
        ImageDraw.Draw(canvas).ellipse([*(centre - radius), *(centre + radius)], 1, 1)
        return np.asarray(canvas)
    if shape.shape_type == "mask":
        return shapes.fill_patch(shapes.embedded_mask(shape.mask or ""), shape.points, size)
    return shapes.fill_polygon(shape.points, size)
