"""The paper's layout: a folder for each sequence, with `left_frames/` and `xml_new/` or `xml/`.

Each frame has an XML file, with its boxes and its caption.
"""

import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from xml.etree.ElementTree import Element, ParseError

import numpy as np
from defusedxml import DefusedXmlException, ElementTree
from numpy.typing import NDArray

from trocar_trainables.errors import InputError
from trocar_trainables.media.folders import natural_order
from trocar_trainables.media.images import list_images, read_frame, read_upright
from trocar_trainables.media.tables import parse_number
from trocar_trainables.reports.data.dataset import caption_fault
from trocar_trainables.reports.data.instruments import class_name
from trocar_trainables.reports.data.settings import Place, ReportsData
from trocar_trainables.reports.portable.encoders import fit_box

FRAMES_FOLDER = "left_frames"
MOST_BYTES = 1_000_000

_CORNERS = ("xmin", "ymin", "xmax", "ymax")


@dataclass(frozen=True)
class Annotation:
    caption: str
    """Empty where the file has none."""
    classes: list[str]
    boxes: list[list[float]]


def read_annotation(path: Path, with_boxes: bool = True) -> Annotation:
    root = _parse(path)
    problems = []
    captions = [text for found in _children(root, "caption") if (text := _text(found))]
    if len(captions) > 1:
        problems.append(f"{path}: {len(captions)} captions. Join them into one.")
    caption = captions[0] if captions else ""
    if caption and (fault := caption_fault(caption)):
        problems.append(f"{path}: {fault}")
    classes, boxes = [], []
    objects = _children(root, "objects", "object")
    # Some tools wrap VOC's <object> elements in one <objects>.
    objects = [inner for outer in objects for inner in _children(outer, "object") or [outer]]
    for number, region in enumerate(objects, 1):
        try:
            name = _text(_only(region, "name"))
            if not name:
                raise ValueError("<name> is empty")
            if with_boxes:
                corners = _only(region, "bndbox")
                boxes.append([_number(corners, corner) for corner in _CORNERS])
            classes.append(class_name(name))
        except ValueError as error:
            problems.append(f"{path}: object {number}: {error}. Correct or remove the object.")
    if problems:
        raise InputError(*problems)
    return Annotation(caption, classes, boxes)


def _parse(path: Path) -> Element:
    try:
        if path.stat().st_size > MOST_BYTES:
            raise InputError(f"{path}: over {MOST_BYTES:,} bytes. Keep one frame to a file.")
        root: Element = ElementTree.fromstring(path.read_bytes().lstrip())
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}. Restore the file.") from None
    except DefusedXmlException:
        raise InputError(f"{path}: declares XML entities. Remove its DOCTYPE.") from None
    except (ParseError, ValueError, LookupError) as error:
        raise InputError(
            f"{path}: not well-formed XML ({error}). Correct it, and save it as UTF-8."
        ) from None
    return root


def _children(parent: Element, *tags: str) -> list[Element]:
    """The children with one of these tags, in any case and any namespace."""
    return [child for child in parent if child.tag.rpartition("}")[2].lower() in tags]


def _only(parent: Element, tag: str) -> Element:
    found = _children(parent, tag)
    if len(found) != 1:
        raise ValueError(f"it needs one <{tag}>, and has {len(found)}")
    return found[0]


def _text(element: Element) -> str:
    return " ".join("".join(element.itertext()).split())


def _number(corners: Element, tag: str) -> float:
    text = _text(_only(corners, tag))
    if not math.isfinite(value := parse_number(text)):
        raise ValueError(f"<{tag}> is {text[:40]!r}, not a number of pixels such as 12 or 12.5")
    return value


@dataclass(frozen=True)
class FrameFiles:
    images: list[Path]
    """The image files with the frame's name. More than one is an error."""
    xml: Path | None = None

    @property
    def file(self) -> Path:
        """The one that names the frame."""
        return self.xml or self.images[0]

    @property
    def paths(self) -> list[Path]:
        return [*self.images, self.xml] if self.xml else self.images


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


def find_sequences(data: ReportsData, problems: list[str]) -> Iterator[tuple[Place, Path]]:
    """Each sequence that the space lists, with its folder."""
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
            yield (domain, split, str(PurePosixPath(data.folder(domain), found[0]))), folder
