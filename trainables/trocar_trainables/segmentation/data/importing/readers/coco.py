"""COCO's JSON files, with polygons or run-length masks, as one file or one for each split."""

import re
import warnings
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from pycocotools import mask as coco_masks

from trocar_trainables.segmentation.data.importing import shapes
from trocar_trainables.segmentation.data.importing.class_lists import read_color
from trocar_trainables.segmentation.data.importing.class_table import Label
from trocar_trainables.segmentation.data.importing.folder import Entry, Folder, Reading
from trocar_trainables.segmentation.data.importing.naming import folder_splits, named_splits
from trocar_trainables.segmentation.data.importing.shapes import Region, Shape, Size, corners
from trocar_trainables.wording import some

_ENDOSCAPES = re.compile(r"(.*/)?(train|val|test)_seg/annotation_coco\.json")
"""Endoscapes outlines its frames in these files. Its other ones are for other tasks."""


@dataclass(slots=True)
class _Category:
    id: int
    name: str
    supercategory: Any = None
    color: Any = None


@dataclass(slots=True)
class _Image:
    id: int | str
    file_name: str
    width: int | None = None
    height: int | None = None
    video_id: int | str | None = None


@dataclass(slots=True)
class _Annotation:
    image_id: int | str
    category_id: int
    segmentation: Any = None
    bbox: list[float] | None = None


@dataclass(slots=True)
class _File:
    images: list[_Image]
    categories: list[_Category]
    annotations: list[_Annotation]
    videos: list[dict[str, Any]] = field(default_factory=list)


def read(folder: Folder) -> Reading | None:
    """Read every COCO file that outlines something."""
    endoscapes = [path for path in folder.labels if _ENDOSCAPES.fullmatch(path.as_posix())]
    documents = ((path, folder.read_json(path)) for path in endoscapes)
    files = {}
    for path, document in documents if endoscapes else folder.json_files("images"):
        listed = document.get("annotations") if "categories" in document else None
        if not isinstance(listed, list):
            continue
        if any(isinstance(each, dict) and each.get("segmentation") for each in listed):
            files[path] = folder.validated(path, document, _File)
        elif any(isinstance(each, dict) and "segments_info" in each for each in listed):
            if not folder.options.masks:
                raise folder.fault(path, "panoptic COCO is not read. Pick files with --masks GLOB.")
        else:
            folder.has_unread_labels = True
            folder.remarks["Left out COCO files that outline nothing"].append(path)
    frames = []
    for (path, file), in_folder in zip(files.items(), folder_splits(list(files)), strict=True):
        named = named_splits(path.stem)
        for frame in _frames(folder, path, file):
            frame.entry.split = named[0] if len(named) == 1 else in_folder
            if endoscapes and re.fullmatch(r"\d+_\d+", frame.entry.image.stem):
                frame.entry.video = frame.entry.image.stem.partition("_")[0]
            frames.append(frame)
    if shapes.may_be_boxes(folder, "coco", frames):
        return None
    labels = [label for file in files.values() for label in _labels(file)]
    reading = shapes.read_shapes(folder, f"COCO annotations in {some(files, 3)}", frames, labels)
    if reading and endoscapes:  # These files list only the frames that were outlined.
        reading.empty = "background"
    return reading


def fill(segmentation: Any, size: Size) -> Region:
    """The pixels of COCO's polygons, list of run lengths, or run lengths packed as text."""
    width, height = size
    if not isinstance(segmentation, dict):
        is_one = not isinstance(segmentation[0], list) or all(
            np.shape(p) == (2,) for p in segmentation
        )
        outlines = map(corners, [segmentation] if is_one else segmentation)
        # pycocotools would take four numbers for a box.
        if not (polygons := [each.ravel().tolist() for each in outlines if len(each) > 2]):
            return np.zeros((height, width), np.bool_)
        return _decode(coco_masks.merge(coco_masks.frPyObjects(polygons, height, width)))
    runs = segmentation.get("counts")
    if (stated := list(map(int, segmentation.get("size", ())))) != [height, width]:
        raise ValueError(f"its run lengths are for the size {stated}, not [{height}, {width}]")
    if isinstance(runs, str):
        region = _decode({"size": stated, "counts": runs})
        # pycocotools does not notice runs that end early, so encode them again to compare.
        if runs.encode().startswith(
            coco_masks.encode(np.asfortranarray(region, np.uint8))["counts"]
        ):
            return region
    elif sum(runs := list(map(int, runs or ()))) == width * height and min(runs) >= 0:
        return _decode(coco_masks.frPyObjects({"size": stated, "counts": runs}, height, width))
    raise ValueError("its run lengths do not add up to the frame's pixels")


def _decode(runs: Any) -> Region:
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        return np.asarray(coco_masks.decode(runs) > 0)


def _frames(folder: Folder, path: Path, file: _File) -> Iterator[shapes.Annotated]:
    names = {each.id: each.name for each in file.categories}
    listed = {str(image.id) for image in file.images}
    if len(listed) < len(file.images) or len(names) < len(file.categories):
        raise folder.fault(path, "two images or categories share an id. Keep joined files apart.")
    found = defaultdict(list)
    for each in file.annotations:
        if (name := names.get(each.category_id)) is None:
            raise folder.fault(path, f"`categories` lacks the category_id {each.category_id}.")
        if each.segmentation and each.segmentation != [[]]:
            shape = Shape(name, "outline", each.segmentation, fill)
        else:
            left, top, width, height = [*(each.bbox or ()), 0, 0, 0, 0][:4]
            box = [left, top, left + width - 1, top + height - 1]
            shape = Shape(name, "box" if each.bbox else "mark", box, shapes.fill_box)
        found[str(each.image_id)].append(shape)
    if found.keys() - listed:
        folder.remarks["Left out annotations of images that are not listed"].append(path)
    videos = {str(e.get("id")): e.get("name") or e.get("file_name") for e in file.videos}
    for image in file.images:
        key = "" if image.video_id is None else str(image.video_id)
        entry = Entry(Path(image.file_name.replace("\\", "/")), video=str(videos.get(key) or key))
        size = (image.width or 0, image.height or 0)
        yield shapes.Annotated(entry, path, found[str(image.id)], size)


def _labels(file: _File) -> Iterator[Label]:
    used = {each.category_id for each in file.annotations}
    # Roboflow lists the project itself as a category, above all the others.
    headings = {str(each.supercategory) for each in file.categories if each.id in used}
    for each in file.categories:
        if each.id in used or each.name not in headings or each.id != 0:
            color = ""
            with suppress(ValueError):  # COCO defines no colours, and they only tint overlays.
                color = read_color(each.color)
            yield Label(each.name, each.id, color)
