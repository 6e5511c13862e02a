"""Drawing masks from annotations that are shapes, such as polygons."""

import functools
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw

from trocar_trainables.common.images import MOST_PIXELS, open_image
from trocar_trainables.errors import InputError
from trocar_trainables.segmentation.data.formats.shared.class_table import ClassTable, Label
from trocar_trainables.segmentation.data.formats.shared.folder import Folder
from trocar_trainables.segmentation.data.formats.shared.reading import Entry, Reading
from trocar_trainables.segmentation.data.listing import folded
from trocar_trainables.support.wording import some

Size = tuple[int, int]
"""Width and height."""
Region = NDArray[np.bool_]

_FARTHEST = 100_000
"""No real corner lies this many pixels from the origin, and filling up to it could take hours."""


@dataclass(frozen=True, slots=True)
class Shape:
    """One annotated thing."""

    name: str
    fill: Callable[[Size], Region]
    """Gives its pixels in a frame of this size. Raises `ValueError` if the shape is malformed."""
    is_box: bool = False
    """A bounding box says where a thing is, but not which pixels belong to it."""


@dataclass(frozen=True, slots=True)
class Annotated:
    """A frame with its shapes, from the lowest to the topmost."""

    entry: Entry
    source: Path
    """The annotation file."""
    shapes: list[Shape]
    size: Size = (0, 0)
    """Zero if the annotation does not say."""


def read_shapes(
    folder: Folder,
    title: str,
    frames: Sequence[Annotated],
    labels: Iterable[Label],
    layered: bool = True,
) -> Reading:
    """A reading whose masks are drawn from shapes. What no shape covers is background.

    Args:
        folder: The data folder.
        title: Names the format.
        frames: The annotated frames.
        labels: The classes that the format declares. The shapes' other names are added.
        layered: Whether the format defines the order of shapes. If not, none hides another wholly.
    """
    names: dict[bool, dict[str, str]] = {False: {}, True: {}}
    for shape in (shape for frame in frames for shape in frame.shapes):
        names[shape.is_box].setdefault(folded(shape.name), shape.name)
    outlined = names[False]
    boxed = {key: name for key, name in names[True].items() if key not in outlined}
    if boxed:
        folder.notes.append(f"Left out the classes that have only boxes: {some(boxed.values())}.")
    declared = [label for label in labels if folded(label.name) not in boxed]
    table = ClassTable([*declared, *(Label(outlined[key]) for key in sorted(outlined))])
    if moved := {
        label.name: None for label in declared if label.id not in (None, table[label.name].id)
    }:
        folder.notes.append(f"Classes are matched by name, which changed the id of {some(moved)}.")
    background = table.background().id
    unlabelled = table.unlabelled().id if len(boxed) < len(names[True]) else background
    entries = []
    for frame in frames:
        shapes = [(table[s.name].id, s) for s in frame.shapes if folded(s.name) in outlined]
        if shapes and all(shape.is_box for _, shape in shapes):
            folder.remark("Left out frames that have only boxes, and no outlines", frame.entry.name)
            folder.used.add(frame.entry.image)
            continue
        draw = functools.partial(_draw, folder, frame, shapes, background, unlabelled, layered)
        if shapes or frame.entry.content:
            frame.entry.mask = draw
        entries.append(frame.entry)
    return Reading(title, entries, list(table), unlabelled="background")


def corners(points: Any) -> NDArray[np.float64]:
    """Coordinates, flat or in pairs, as N × (x, y). Raises `ValueError` for anything else."""
    found = np.asarray(points, np.float64)
    if found.size % 2 or not (np.abs(found) < _FARTHEST).all():
        raise ValueError("its coordinates are not pairs of numbers within reach of the frame")
    return found.reshape(-1, 2)


def fill_polygon(points: Any, size: Size) -> Region:
    """The pixels that a polygon covers or touches, as labelme fills it."""
    canvas = Image.new("1", size)
    if len(found := corners(points)) > 2:
        ImageDraw.Draw(canvas).polygon(found.ravel().tolist(), fill=1, outline=1)
    return np.asarray(canvas)


def fill_box(points: Any, size: Size) -> Region:
    """The smallest upright rectangle around some points."""
    (left, top), (right, bottom) = corners(points).min(axis=0), corners(points).max(axis=0)
    return fill_polygon([left, top, right, top, right, bottom, left, bottom], size)


def fill_patch(patch: Region, left: int, top: int, size: Size) -> Region:
    """A small mask, placed in the frame."""
    canvas = Image.new("1", size)
    canvas.paste(Image.fromarray(patch), (left, top))
    return np.asarray(canvas)


def _draw(
    folder: Folder,
    frame: Annotated,
    shapes: list[tuple[int, Shape]],
    background: int,
    unlabelled: int,
    layered: bool,
) -> NDArray[np.uint16]:
    name = frame.entry.name
    size = frame.size if min(frame.size) > 0 else open_image(folder.root / frame.entry.image).size
    ids = np.full(size[::-1] if size[0] * size[1] <= MOST_PIXELS else 0, background, np.uint16)
    regions: list[tuple[int, Region]] = []
    for number, shape in shapes:
        try:
            if not ids.size:
                raise ValueError(f"the frame is said to have over {MOST_PIXELS:,} pixels")
            region = shape.fill(size)
        except (ValueError, TypeError) as error:
            raise InputError(
                f"{folder.root / frame.source}: a shape of {shape.name!r} in {name} cannot be "
                f"drawn: {error}. Mend it, or export it again."
            ) from None
        if not region.any():
            folder.remark("Left out shapes that cover no pixel", name)
        elif shape.is_box:
            ids[region] = unlabelled
            folder.remark("Around things that have only a box, pixels are ignored", name)
        else:
            # A shape goes below the first one that it would hide wholly.
            hidden = (
                i for i, (_, other) in enumerate(regions) if not layered and _inside(other, region)
            )
            regions.insert(next(hidden, len(regions)), (number, region))
    covered, overlap = np.zeros(ids.shape, np.bool_), False
    for number, region in regions:
        overlap = overlap or bool((ids[region & covered] != number).any())
        ids[region] = number
        covered |= region
    if overlap:
        unless = "" if layered else ", unless it would hide the other wholly"
        folder.remark(f"Where classes overlap, the later shape is on top{unless}", name)
    return ids


def _inside(inner: Region, outer: Region) -> bool:
    return not (inner & ~outer).any() and not np.array_equal(inner, outer)
