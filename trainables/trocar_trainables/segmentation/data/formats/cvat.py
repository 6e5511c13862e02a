"""The XML file of "CVAT for images". `voc` reads CVAT's export of masks."""

import functools
import re
from collections.abc import Iterator
from pathlib import Path
from xml.etree.ElementTree import Element, ParseError

import numpy as np
from defusedxml import ElementTree

from trocar_trainables.errors import InputError
from trocar_trainables.segmentation.data.formats import coco
from trocar_trainables.segmentation.data.formats.shared.class_lists import read_color
from trocar_trainables.segmentation.data.formats.shared.class_table import Label
from trocar_trainables.segmentation.data.formats.shared.finding import FrameFinder
from trocar_trainables.segmentation.data.formats.shared.folder import Folder
from trocar_trainables.segmentation.data.formats.shared.names import named_splits
from trocar_trainables.segmentation.data.formats.shared.reading import Entry, Reading
from trocar_trainables.segmentation.data.formats.shared.shapes import (
    Annotated,
    Region,
    Shape,
    Size,
    fill_box,
    fill_patch,
    read_shapes,
)
from trocar_trainables.support.wording import some

_OUTLINES = ("polygon", "mask", "ellipse")
_ELLIPSE_CORNERS = 360


def read(folder: Folder) -> Reading | None:
    """Read the polygons, brush masks and ellipses of every such file."""
    files = dict(_find_files(folder))
    if not files:
        return None
    finder = FrameFinder(folder)
    frames: dict[Path, Annotated] = {}
    labels = []
    for path, root in files.items():
        try:
            labels += [
                Label(
                    name, color=read_color(each.findtext("color") or "0 0 0").replace("#000000", "")
                )
                for each in root.iterfind("meta/*/labels/label")
                if (name := each.findtext("name"))
                and each.findtext("type", "any") in ("any", *_OUTLINES)
            ]
            for frame in _frames(folder, path, root, finder):
                if (first := frames.setdefault(frame.entry.image, frame)) is not frame:
                    raise InputError(
                        f"{folder.root / frame.entry.image}: both {first.source} and {path} label "
                        "it. Say which files to read with --masks GLOB."
                    )
        except (KeyError, ValueError) as error:
            raise InputError(
                f"{folder.root / path}: a missing or malformed value: {error}. Export it again."
            ) from None
    finder.refuse_missing()
    title = f"CVAT's annotations in {some(files, 3)}"
    return read_shapes(folder, title, list(frames.values()), labels)


def _find_files(folder: Folder) -> Iterator[tuple[Path, Element]]:
    for path in folder.labels:
        if path.suffix.lower() != ".xml":
            continue
        if not re.search(rb"<annotations\b", (content := folder.read(path)).replace(b"\0", b"")):
            continue
        try:
            root = ElementTree.fromstring(content)
        except (ParseError, ValueError) as error:
            raise InputError(
                f"{folder.root / path}: not valid XML ({error}). Export it again."
            ) from None
        if any(root.find(f"image/{kind}") is not None for kind in _OUTLINES):
            yield path, root
        elif root.find("track") is not None:
            folder.notes.append(f"Left out {path}, which holds tracks. Export 'CVAT for images'.")
        else:
            folder.notes.append(f"Left out {path}, which outlines nothing.")


def _frames(folder: Folder, path: Path, root: Element, finder: FrameFinder) -> Iterator[Annotated]:
    for image in root.iterfind("image"):
        drawn = [each for each in image if each.tag in (*_OUTLINES, "box")]
        subset = image.get("subset", "")
        if not (
            found := finder.find(f"{subset}/{image.attrib['name']}".lstrip("/"), path, bool(drawn))
        ):
            continue
        if any(each.tag in ("polyline", "points", "skeleton", "cuboid") for each in image):
            folder.remark("Left out points and lines, which have no area", found)
        shapes = [
            Shape(each.attrib["label"], functools.partial(_fill, each), each.tag == "box")
            for each in sorted(drawn, key=lambda each: int(each.get("z_order", 0)))
        ]
        size = (int(image.get("width", 0)), int(image.get("height", 0)))
        yield Annotated(
            Entry(found, None, split="".join(named_splits(subset)[:1])), path, shapes, size
        )


def _fill(shape: Element, size: Size) -> Region:
    def numbers(*keys: str) -> list[float]:
        return [float(each) for key in keys for each in re.split("[,;]", shape.get(key, ""))]

    if shape.tag == "box":
        return fill_box(numbers("xtl", "ytl", "xbr", "ybr"), size)
    if shape.tag == "polygon":
        return coco.fill([numbers("points")], size)
    if shape.tag == "ellipse":
        x, y, across, down = numbers("cx", "cy", "rx", "ry")
        angles = np.linspace(0, 2 * np.pi, _ELLIPSE_CORNERS, endpoint=False)
        turn = np.exp(1j * np.radians(float(shape.get("rotation", 0))))
        outline = x + 1j * y + turn * (across * np.cos(angles) + 1j * down * np.sin(angles))
        return coco.fill([np.stack([outline.real, outline.imag], 1).ravel().tolist()], size)
    # A brush mask's runs go along the rows of its own box, and start with background.
    left, top, width, height = map(int, numbers("left", "top", "width", "height"))
    runs = np.array(numbers("rle"), np.int64)
    if runs.sum() != width * height or width * height > 4 * size[0] * size[1]:
        raise ValueError("its run lengths do not add up to its box")
    patch = np.repeat(np.arange(len(runs)) % 2 == 1, runs).reshape(height, width)
    return fill_patch(patch, left, top, size)
