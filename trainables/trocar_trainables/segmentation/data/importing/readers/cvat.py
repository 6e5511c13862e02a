"""The XML file of "CVAT for images". `layouts.read_voc` reads CVAT's export of masks."""

import re
from collections.abc import Iterator
from pathlib import Path
from xml.etree.ElementTree import Element, ParseError

import numpy as np
from defusedxml import ElementTree

from trocar_trainables.segmentation.data.importing import shapes
from trocar_trainables.segmentation.data.importing.class_lists import read_color
from trocar_trainables.segmentation.data.importing.class_table import Label
from trocar_trainables.segmentation.data.importing.folder import Entry, Folder, Reading
from trocar_trainables.segmentation.data.importing.naming import PERSON, named_splits
from trocar_trainables.segmentation.data.importing.readers import coco
from trocar_trainables.segmentation.data.masks import BLACK

_KINDS = {"polygon": "outline", "mask": "outline", "ellipse": "outline", "box": "box"}
_ELLIPSE_CORNERS = 360


def read(folder: Folder) -> Reading | None:
    """Read the polygons, brush masks and ellipses of every such file."""
    frames: list[shapes.Annotated] = []
    labels: list[Label] = []
    for path in folder.labels:
        content = folder.read(path) if path.suffix.lower() == ".xml" else b""
        if not re.search(rb"<annotations\b", content.replace(b"\0", b"")):
            continue
        try:
            root = ElementTree.fromstring(content)
            frames += _frames(path, root)
            labels += _labels(root)
        except (ParseError, LookupError, ValueError) as error:
            raise folder.fault(path, f"not valid XML of CVAT ({error}). Export it again.") from None
        if root.find("track") is not None:
            folder.has_unread_labels = True
            folder.notes.append(f"Left out {path}, which holds tracks. Export 'CVAT for images'.")
    return shapes.read_shapes(folder, "CVAT's annotations", frames, labels)


def _labels(root: Element) -> Iterator[Label]:
    for each in root.iterfind("meta/*/labels/label"):
        kind = each.findtext("type", "any")
        if (name := each.findtext("name")) and (kind == "any" or _KINDS.get(kind) == "outline"):
            yield Label(name, color=read_color(each.findtext("color") or BLACK).replace(BLACK, ""))


def _frames(path: Path, root: Element) -> Iterator[shapes.Annotated]:
    # A task that was made from pictures declares no video: it may hold frames of many.
    videos: dict[str | None, str] = {None: Path(root.findtext("meta/source", "")).stem}
    for task in root.iterfind("meta//task"):
        name, source = task.findtext("name", ""), Path(task.findtext("source", "")).stem
        if source or task.findtext("mode") == "interpolation":
            videos[task.findtext("id")] = name if PERSON.search(name) else source or name
    only_task = root.findtext("meta/task/id")
    for image in root.iterfind("image"):
        own = [_shape(each) for each in image if each.tag != "tag"]
        subset, video = image.get("subset", ""), videos.get(image.get("task_id", only_task), "")
        split = "".join(named_splits(subset)[:1])
        entry = Entry(Path(subset, image.attrib["name"]), video=video, split=split)
        size = (int(image.get("width", 0)), int(image.get("height", 0)))
        yield shapes.Annotated(entry, path, own, size)


def _shape(element: Element) -> shapes.Shape:
    kind, layer = _KINDS.get(element.tag, "mark"), int(element.get("z_order", 0))
    return shapes.Shape(element.attrib["label"], kind, (element.tag, element.attrib), _fill, layer)


def _fill(geometry: tuple[str, dict[str, str]], size: shapes.Size) -> shapes.Region:
    tag, values = geometry

    def numbers(*keys: str) -> list[float]:
        return [float(each) for key in keys for each in re.split("[,;]", values.get(key, ""))]

    if tag == "box":
        return shapes.fill_box(numbers("xtl", "ytl", "xbr", "ybr"), size)
    if tag == "polygon":
        return coco.fill([numbers("points")], size)
    if tag == "ellipse":
        x, y, across, down = numbers("cx", "cy", "rx", "ry")
        angles = np.linspace(0, 2 * np.pi, _ELLIPSE_CORNERS, endpoint=False)
        turn = np.exp(1j * np.radians(float(values.get("rotation", 0))))
        outline = x + 1j * y + turn * (across * np.cos(angles) + 1j * down * np.sin(angles))
        return coco.fill([np.stack([outline.real, outline.imag], 1).ravel().tolist()], size)
    # A brush mask's runs go along the rows of its own box, and start with background.
    width, height = map(int, numbers("width", "height"))
    runs = np.array(numbers("rle"), np.int64)
    if runs.sum() != width * height or width * height > 4 * size[0] * size[1]:
        raise ValueError("its run lengths do not add up to its box")
    patch = np.repeat(np.arange(len(runs)) % 2 == 1, runs).reshape(height, width)
    return shapes.fill_patch(patch, numbers("left", "top"), size)
