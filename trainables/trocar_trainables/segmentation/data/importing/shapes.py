"""Turning annotations that are shapes, such as polygons, into frames with drawn masks."""

import base64
import functools
import io
import zlib
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw

from trocar_trainables.media.images import MOST_PIXELS, open_image
from trocar_trainables.segmentation.data.importing.class_table import ClassTable, Label
from trocar_trainables.segmentation.data.importing.folder import Entry, Folder, Reading
from trocar_trainables.segmentation.data.importing.pairing import Finder
from trocar_trainables.segmentation.data.listing import folded
from trocar_trainables.wording import some

Size = tuple[int, int]
"""Width and height."""
Region = NDArray[np.bool_]

_FARTHEST = 100_000
"""No real corner lies this many pixels from the origin, and filling up to it could take hours."""


@dataclass(frozen=True, slots=True)
class Shape:
    """One annotated thing."""

    name: str
    kind: str
    """`outline`, `box`, or `mark` for points and lines. Only an outline gives a thing's pixels."""
    geometry: Any
    fill: Callable[[Any, Size], Region]
    """Gives the geometry's pixels in a frame. Raises `ValueError` if it is malformed."""
    layer: int = 0
    """A higher layer is on top. Within one, the smaller shape is."""


@dataclass(slots=True)
class Annotated:
    """A frame with its shapes. The entry's image is as the annotation file writes it."""

    entry: Entry
    source: Path
    shapes: list[Shape]
    size: Size = (0, 0)
    """Zero if the annotation does not say."""


def read_shapes(
    folder: Folder, title: str, annotated: Sequence[Annotated], labels: Iterable[Label]
) -> Reading | None:
    """A reading with the declared `labels` and drawn masks, or None if nothing is outlined."""
    shapes = [shape for frame in annotated for shape in frame.shapes]
    outlined = {folded(s.name): s.name for s in reversed(shapes) if s.kind == "outline"}
    if not outlined:
        if annotated:
            folder.notes.append(f"Left out {title}, which outline nothing: boxes are no masks.")
        return None
    names = {folded(shape.name): shape.name for shape in shapes} | outlined
    others = {key for key in names if key not in outlined and not Label(key).is_ignored}
    folder.remarks["Left out classes with only boxes or lines"] += sorted(others)
    found = [*labels, *(Label(names[key]) for key in sorted(names))]
    kept = (label for label in found if folded(label.name) not in others)
    table = ClassTable(kept, folder.options.same_class)
    entries = []
    for frame in _located(folder, annotated):
        if any(shape.kind == "outline" for shape in frame.shapes):
            frame.entry.mask = functools.partial(_draw, folder, frame, table)
        elif frame.shapes:
            folder.remarks["Left out frames with only boxes or lines"].append(frame.entry.name)
            folder.used.add(frame.entry.image)
            continue
        entries.append(frame.entry)
    return Reading(title, entries, table)


def may_be_boxes(folder: Folder, name: str, frames: Sequence[Annotated]) -> bool:
    """Converters write boxes as polygons in the format `name`, so four corners settle nothing."""
    lead: Counter[str] = Counter()
    for shape in (shape for frame in frames for shape in frame.shapes if shape.kind == "outline"):
        lead[shape.name] += 1 if _has_few_corners(shape.geometry) else -1
    if doubted := folder.options.format != name and bool(+lead):
        folder.notes.append(
            f"Most polygons of {some(+lead)} have at most four corners, and boxes outline nothing. "
            f"If they are outlines all the same, give --format {name}."
        )
    return doubted


def _has_few_corners(polygons: Any) -> bool:
    numbers = polygons[0] if isinstance(polygons, list) and len(polygons) == 1 else polygons
    if not isinstance(numbers, list) or isinstance(numbers[0], list):
        return False
    return len(numbers) <= 8 + 2 * (numbers[:2] == numbers[-2:])  # The first may be repeated.


def corners(points: Any) -> NDArray[np.float64]:
    """Coordinates, flat or in pairs, as N × (x, y). Raises `ValueError` for anything else."""
    found = np.asarray(points, np.float64)
    if found.size % 2 or not (np.abs(found) < _FARTHEST).all():
        raise ValueError("its coordinates are not pairs of numbers within reach of the frame")
    return found.reshape(-1, 2)


def fill_polygon(points: Any, size: Size) -> Region:
    """The pixels that a polygon covers or touches, as labelme and Supervisely fill it."""
    canvas = Image.new("1", size)
    if len(found := corners(points)) > 2:
        ImageDraw.Draw(canvas).polygon(found.ravel().tolist(), fill=1, outline=1)
    return np.asarray(canvas)


def fill_box(points: Any, size: Size) -> Region:
    """The smallest upright rectangle around some points."""
    (left, top), (right, bottom) = corners(points).min(axis=0), corners(points).max(axis=0)
    return fill_polygon([left, top, right, top, right, bottom, left, bottom], size)


def fill_patch(patch: Region, corner: Any, size: Size) -> Region:
    """A small mask, placed with its top left at `corner`."""
    canvas = Image.new("1", size)
    canvas.paste(Image.fromarray(patch), tuple(corners(corner).min(axis=0).astype(int)))
    return np.asarray(canvas)


def embedded_mask(text: str, compressed: bool = False) -> Region:
    """The pixels that are neither black nor transparent in a picture written as base64."""
    try:
        content = base64.b64decode(text)
        content = zlib.decompressobj().decompress(content, MOST_PIXELS) if compressed else content
        with Image.open(io.BytesIO(content), formats=["PNG"]) as picture:
            return np.asarray(np.asarray(picture.convert("RGBA").convert("LA")).all(axis=2))
    except (OSError, zlib.error, Image.DecompressionBombError):
        raise ValueError("the picture in it is damaged") from None


def _located(folder: Folder, annotated: Sequence[Annotated]) -> list[Annotated]:
    """The frames whose images are there, each once, with those images' paths."""
    finder, present = Finder(folder.frames), set(folder.frames)
    frames: dict[Path, Annotated] = {}
    missing: dict[Path, Path] = {}
    for frame in annotated:
        entry, written = frame.entry, frame.entry.image
        is_exact = written in present and frame.source.parent in (Path(), *written.parents[:1])
        found = [written] if is_exact else finder.find(written.as_posix(), frame.source)
        if len(found) > 1:
            cause = f"{written} could be {some(found, 3)}. Pick the frames with --images GLOB."
            raise folder.fault(frame.source, cause)
        if found:
            entry.image, entry.content = found[0], None
        elif entry.content and not folder.options.images:
            entry.image = frame.source.with_suffix(written.suffix or ".png")
        else:
            missing |= {written: frame.source} if frame.shapes else {}
            continue
        # A file of all frames may lie beside the files of the splits, if they agree.
        first = frames.setdefault(entry.image, frame)
        if first.shapes != frame.shapes or len({first.entry.split, entry.split} - {""}) > 1:
            raise folder.fault(
                entry.image,
                f"{first.source} and {frame.source} both list it, with other shapes or in other "
                "splits. Say which files to read with --masks GLOB.",
            )
        first.entry.split = first.entry.split or entry.split
    if missing and not folder.options.images:
        raise folder.fault(
            next(iter(missing.values())),
            f"found no image for {some(missing, 3)}. Put the frames anywhere in the folder, or "
            "export them too. To use only the frames that are there, give --images '*'.",
        )
    folder.remarks["Left out labelled frames that --images does not match"] += missing
    return list(frames.values())


def _draw(folder: Folder, frame: Annotated, table: ClassTable) -> NDArray[np.uint16]:
    size = frame.size if min(frame.size) > 0 else frame_size(folder, frame.entry)
    if size[0] * size[1] > MOST_PIXELS:
        raise folder.fault(frame.source, f"a frame is said to have over {MOST_PIXELS:,} pixels.")
    ids = np.full(size[::-1], table.background, np.uint16)
    outlines = []
    for shape in frame.shapes:
        if shape.kind == "mark" or folded(shape.name) not in table.ids:
            continue
        try:
            region = shape.fill(shape.geometry, size)
        except (ValueError, TypeError, KeyError) as error:
            raise folder.fault(
                frame.source,
                f"a shape of {shape.name!r} in {frame.entry.name} cannot be drawn: {error}. Mend "
                "it, or export it again.",
            ) from None
        number = table.ids[folded(shape.name)]
        if shape.kind == "box" and number != table.unlabelled:
            ids[region] = table.unlabelled
            folder.remarks["Inside a box, unlabelled pixels are ignored"].append(frame.entry.name)
        else:
            outlines.append((shape.layer, -np.count_nonzero(region), number, region))
    for *_, number, region in sorted(outlines, key=lambda each: each[:2]):
        ids[region] = number
    return ids


def frame_size(folder: Folder, entry: Entry) -> Size:
    if not entry.content:
        return open_image(folder.root / entry.image).size
    try:
        return Image.open(io.BytesIO(entry.content()), formats=("PNG", "JPEG", "BMP", "TIFF")).size
    except (OSError, ValueError, Image.DecompressionBombError):
        raise folder.fault(entry.image, "the embedded picture is damaged. Save it again.") from None
