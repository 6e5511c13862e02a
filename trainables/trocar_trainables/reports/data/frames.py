"""The paper's layout: a folder for each sequence, with `left_frames/` and `xml_new/` or `xml/`."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

import numpy as np
from numpy.typing import NDArray

from trocar_trainables.common.recognition import frame_digest
from trocar_trainables.errors import InputError
from trocar_trainables.media.folders import natural_order
from trocar_trainables.media.images import list_images, read_frame, read_upright
from trocar_trainables.reports.data.annotations import Annotation, read_annotation
from trocar_trainables.reports.data.settings import ReportsData
from trocar_trainables.reports.portable.boxes import fit_box

FRAMES_FOLDER = "left_frames"


@dataclass(frozen=True)
class FrameFiles:
    images: list[Path]
    """The image files with the frame's name. More than one is an error."""
    xml: Path | None


def pair_files(sequence: Path) -> list[FrameFiles]:
    """A sequence's images and XML files, matched by name, in order."""
    images = defaultdict(list)
    for image in list_images(sequence / FRAMES_FOLDER):
        images[image.stem].append(image)
    folder = sequence / ("xml_new" if (sequence / "xml_new").is_dir() else "xml")
    xmls = {path.stem: path for path in folder.glob("[!.]*") if path.suffix.lower() == ".xml"}
    names = sorted({*images, *xmls}, key=lambda name: (natural_order(name), name))
    return [FrameFiles(images[name], xmls.get(name)) for name in names]


def load_frame(files: FrameFiles, annotation: Annotation) -> NDArray[np.uint8]:
    """An annotated frame's pixels. Raises `InputError` if its boxes cannot be cut from them."""
    if len(files.images) != 1:
        found = " and ".join(image.name for image in files.images) or "no image"
        raise InputError(f"{files.xml}: {FRAMES_FOLDER}/ has {found} of this name. Keep one there.")
    pixels = (read_frame if annotation.boxes else read_upright)(files.images[0])
    problems = []
    for number, box in enumerate(annotation.boxes, 1):
        try:
            fit_box(box, pixels.shape[1], pixels.shape[0])
        except ValueError as error:
            problems.append(
                f"{files.xml}: object {number}: {error}. Give xmin < xmax and ymin < ymax, in "
                f"pixels of {files.images[0].name}."
            )
    if problems:
        raise InputError(*problems)
    return pixels


def check_frame(files: FrameFiles, with_boxes: bool) -> tuple[Annotation, str | None] | None:
    """A frame's annotation and, unless it is blank, its hash; None if it has no caption."""
    if files.xml is None or not (annotation := read_annotation(files.xml, with_boxes)).caption:
        return None
    pixels = load_frame(files, annotation)
    return annotation, frame_digest(pixels)


def find_sequences(data: ReportsData, problems: list[str]) -> Iterator[tuple[str, str, str, Path]]:
    """The domain, split, name and folder of each sequence that the space lists."""
    assert data.root is not None
    listed: dict[Path, str] = {}
    for domain, split, name in data.listed():
        parent, key = data.root / data.folder(domain), f"data.{domain}.{split}"
        found = [each for each in (name, f"seq_{name}") if (parent / each).is_dir()]
        if not parent.is_dir():
            problems.append(f"{parent}: no such folder. Correct data.root or data.{domain}.folder.")
        elif len(found) != 1:
            problems.append(
                f"{parent}: holds {'both' if found else 'neither'} of the folders {name} "
                f"and seq_{name}. Name one sequence's folder in {key}."
            )
        elif (folder := parent / found[0]).resolve() in listed:
            problems.append(
                f"{folder}: listed in {listed[folder.resolve()]} and in {key}. A sequence belongs "
                "to one split: remove it from the other."
            )
        else:
            listed[folder.resolve()] = key
            yield domain, split, str(PurePosixPath(data.folder(domain), found[0])), folder
