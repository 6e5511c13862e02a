"""labelme's JSON files, one for each frame, and the folders that it exports from them."""

import base64
import functools
import io
import re
from dataclasses import dataclass
from pathlib import Path, PureWindowsPath

import numpy as np
from PIL import Image, ImageDraw
from pydantic import TypeAdapter

from trocar_trainables.errors import InputError
from trocar_trainables.segmentation.data.formats.shared.class_lists import find_class_lists
from trocar_trainables.segmentation.data.formats.shared.finding import FrameFinder
from trocar_trainables.segmentation.data.formats.shared.folder import Folder
from trocar_trainables.segmentation.data.formats.shared.listed_classes import with_listed_classes
from trocar_trainables.segmentation.data.formats.shared.reading import Entry, Reading
from trocar_trainables.segmentation.data.formats.shared.shapes import (
    Annotated,
    Region,
    Shape,
    Size,
    corners,
    fill_box,
    fill_patch,
    fill_polygon,
    read_shapes,
)
from trocar_trainables.support.wording import some

_WITHOUT_AREA = ("point", "points", "line", "linestrip")
_PER_FRAME_LISTS = ("label_names.txt", "info.yaml")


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


_MODEL = TypeAdapter(_File)


def read(folder: Folder) -> Reading | None:
    """Read the JSON files. A frame without one was never labelled, and is left out."""
    finder = functools.cache(lambda: FrameFinder(folder))
    beside = {path.with_suffix(""): path for path in folder.frames}
    frames: dict[Path, Annotated] = {}
    for path, document in folder.json_files("shapes"):
        if "shapes" not in document or not {"imagePath", "imageData"} & set(document):
            continue
        file = folder.validated(path, document, _MODEL)
        written = file.imagePath or path.stem
        # Users rename a frame and its file together, which leaves `imagePath` behind.
        image = beside.get(path.with_suffix("")) or finder().find(written, path, not file.imageData)
        size = (file.imageWidth or 0, file.imageHeight or 0)
        if image:
            entry = Entry(image, None)
        elif file.imageData and not folder.options.images:
            image = path.with_suffix(PureWindowsPath(written).suffix or ".png")
            entry = Entry(image, None, content=functools.partial(_embedded, folder, path))
            size = _open(folder.root / path, file.imageData).size
        else:
            continue
        if image in frames:
            raise InputError(
                f"{folder.root / image}: both {frames[image].source} and {path} label it. Say "
                "which files to read with --masks GLOB."
            )
        if any(shape.shape_type in _WITHOUT_AREA for shape in file.shapes):
            folder.remark("Left out points and lines, which have no area", image)
        areas = (shape for shape in file.shapes if shape.shape_type not in _WITHOUT_AREA)
        shapes = [Shape(shape.label, functools.partial(_fill, shape)) for shape in areas]
        frames[image] = Annotated(entry, path, shapes, size)
    if finder.cache_info().currsize:
        finder().refuse_missing()
    if not frames:
        return None
    lists = [each for each in find_class_lists(folder) if each.path.name not in _PER_FRAME_LISTS]
    # Without `_background_`, a list's first name is no id 0.
    labels = [
        label
        for each in lists
        if each.has_ids or any(label.name == "_background_" for label in each.labels)
        for label in each.labels
    ]
    return read_shapes(folder, "labelme's JSON files", list(frames.values()), labels)


def read_exported(folder: Folder) -> Reading | None:
    """Read the folders that hold `img.png` and `label.png`, whose ids differ by frame."""
    present = set(folder.files)
    masks = [
        path
        for path in folder.labels
        if path.name == "label.png" and path.with_name("img.png") in present
    ]
    lists = {path.parent for path in folder.files if path.name in _PER_FRAME_LISTS}
    places = {mask.parent for mask in masks}
    if not any(place in lists or place / "label_viz.png" in present for place in places):
        return None
    if (
        unnamed := [mask for mask in masks if mask.parent not in lists]
    ) and not folder.options.classes:
        raise InputError(
            f"{folder.root}: no label_names.txt lies beside {some(unnamed, 3)}. labelme numbers "
            "the classes anew in each frame, and that file names them. Restore it or, if the ids "
            "are the same in all frames, name them with --classes FILE."
        )
    if folder.options.classes and not unnamed:
        raise InputError(
            "--classes: labelme numbers the classes anew in each frame, so only each folder's own "
            "label_names.txt can name them. Leave --classes out."
        )
    folder.used |= {path for path in folder.images if path.parent in places}
    entries = [Entry(mask.with_name("img.png"), mask, alias=_frame_name(mask)) for mask in masks]
    return with_listed_classes(folder, Reading("labelme's exported folders", entries))


def _frame_name(mask: Path) -> Path:
    """An exported folder is named after its frame."""
    name = re.sub(r"_json$", "", mask.parent.name)
    return mask.parent.parent / f"{name}.png"


def _embedded(folder: Folder, path: Path) -> bytes:
    return base64.b64decode(folder.read_json(path)["imageData"])


def _open(place: Path | str, text: str) -> Image.Image:
    try:
        return Image.open(
            io.BytesIO(base64.b64decode(text)), formats=("PNG", "JPEG", "BMP", "TIFF")
        )
    except (OSError, ValueError, Image.DecompressionBombError):
        raise InputError(f"{place}: the picture in it is damaged. Save it again.") from None


def _fill(shape: _Shape, size: Size) -> Region:
    points = corners(shape.points)
    if shape.shape_type == "rectangle":
        return fill_box(points, size)
    if shape.shape_type == "circle":
        centre, on_edge = points
        radius, canvas = np.linalg.norm(centre - on_edge), Image.new("1", size)
        ImageDraw.Draw(canvas).ellipse([*(centre - radius), *(centre + radius)], 1, 1)
        return np.asarray(canvas)
    if shape.shape_type == "mask":
        patch = np.asarray(_open(f"a mask of {shape.label!r}", shape.mask or "").convert("L")) > 0
        left, top = points.min(axis=0).astype(int).tolist()
        return fill_patch(patch, left, top, size)
    return fill_polygon(points, size)
