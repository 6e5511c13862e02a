"""COCO's JSON files, with polygons or run-length masks, as one file or one for each split."""

import functools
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
from pydantic import TypeAdapter

from trocar_trainables.errors import InputError
from trocar_trainables.segmentation.data.formats.shared.class_lists import read_color
from trocar_trainables.segmentation.data.formats.shared.class_table import Label
from trocar_trainables.segmentation.data.formats.shared.finding import FrameFinder
from trocar_trainables.segmentation.data.formats.shared.folder import Folder
from trocar_trainables.segmentation.data.formats.shared.names import folder_splits, named_splits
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
from trocar_trainables.support.wording import some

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
    annotations: list[_Annotation] = field(default_factory=list)


_MODEL = TypeAdapter(_File)


def read(folder: Folder) -> Reading | None:
    """Read every COCO file that outlines something."""
    files = _find_files(folder)
    if not files:
        return None
    finder = FrameFinder(folder)
    frames: dict[Path, Annotated] = {}
    for (path, file), in_folder in zip(files.items(), folder_splits(list(files)), strict=True):
        named = named_splits(path.stem)
        for frame in _frames(folder, path, file, finder):
            frame.entry.split = named[0] if len(named) == 1 else in_folder
            _merge(folder, frames.setdefault(frame.entry.image, frame), frame)
    finder.refuse_missing()
    labels = [label for file in files.values() for label in _labels(file)]
    title = f"COCO annotations in {some(files, 3)}"
    return read_shapes(folder, title, list(frames.values()), labels, layered=False)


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


def _find_files(folder: Folder) -> dict[Path, _File]:
    endoscapes = [path for path in folder.labels if _ENDOSCAPES.fullmatch(path.as_posix())]
    documents = (
        ((path, folder.read_json(path)) for path in endoscapes)
        if endoscapes
        else folder.json_files("categories", "file_name")
    )
    files, without = {}, []
    for path, document in documents:
        if not (isinstance(document, dict) and {"images", "categories"} <= set(document)):
            continue
        annotations = document.get("annotations")
        listed = (
            [each for each in annotations if isinstance(each, dict)]
            if isinstance(annotations, list)
            else []
        )
        if any("segments_info" in each for each in listed) and not folder.options.masks:
            without.append(f"{path} (panoptic)")
        elif any(each.get("segmentation") for each in listed):
            files[path] = folder.validated(path, document, _MODEL)
        else:
            without.append(str(path))
    if not files and any(each.endswith("(panoptic)") for each in without):
        raise InputError(
            f"{folder.root}: {some(without)}: panoptic COCO is not read, as its pictures number "
            "things and not classes. Export plain COCO, or name class masks with --masks GLOB."
        )
    if without:
        folder.notes.append(f"Left out COCO files that outline nothing: {some(without)}.")
    return files


def _frames(folder: Folder, path: Path, file: _File, finder: FrameFinder) -> Iterator[Annotated]:
    names = {each.id: each.name for each in file.categories}
    shapes = defaultdict(list)
    for each in file.annotations:
        if each.category_id not in names:
            raise InputError(
                f"{folder.root / path}: an annotation has the category_id {each.category_id}, "
                "which `categories` lacks. Add it there."
            )
        if each.segmentation and each.segmentation != [[]]:
            shape = Shape(names[each.category_id], functools.partial(fill, each.segmentation))
        else:
            left, top, width, height = [*(each.bbox or ()), 0, 0, 0, 0][:4]
            box = functools.partial(fill_box, [left, top, left + width - 1, top + height - 1])
            shape = Shape(names[each.category_id], box, is_box=True)
        shapes[str(each.image_id)].append(shape)
    listed = {str(image.id) for image in file.images}
    if len(listed) < len(file.images) or len(names) < len(file.categories):
        raise InputError(
            f"{folder.root / path}: two images or two categories share an id, as when files are "
            "joined without numbering them anew. Keep the files apart."
        )
    if unknown := sorted(set(shapes) - listed):
        folder.notes.append(
            f"Left out the annotations of images that {path} does not list: {some(unknown)}."
        )
    for image in file.images:
        own = shapes[str(image.id)]
        if found := finder.find(image.file_name, path, needed=bool(own)):
            video = "" if image.video_id is None else str(image.video_id)
            if _ENDOSCAPES.fullmatch(path.as_posix()) and re.fullmatch(r"\d+_\d+", found.stem):
                video = found.stem.partition("_")[0]
            size = (image.width or 0, image.height or 0)
            yield Annotated(Entry(found, None, video), path, own, size)


def _merge(folder: Folder, first: Annotated, again: Annotated) -> None:
    """A file of all frames may lie beside the files of the splits, if they agree."""
    if first is again:
        return
    one, other = (
        [(each.name, getattr(each.fill, "args", None)) for each in frame.shapes]
        for frame in (first, again)
    )
    splits = {first.entry.split, again.entry.split} - {""}
    if one != other or len(splits) > 1:
        raise InputError(
            f"{folder.root / first.entry.image}: {first.source} and {again.source} both list it, "
            "with other shapes or in other splits. Say which files to read with --masks GLOB."
        )
    first.entry.split = "".join(splits)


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
