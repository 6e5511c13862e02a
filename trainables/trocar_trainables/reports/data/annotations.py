"""One frame's XML file: its boxes and its caption."""

import math
from dataclasses import dataclass
from pathlib import Path
from xml.etree.ElementTree import Element, ParseError

from defusedxml import DefusedXmlException, ElementTree

from trocar_trainables.errors import InputError
from trocar_trainables.reports.data.instruments import class_name
from trocar_trainables.reports.portable.vocabulary import tokenize

MOST_BYTES = 1_000_000
MOST_WORDS = 200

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


def caption_fault(caption: str) -> str | None:
    words = len(tokenize(caption))
    if 0 < words <= MOST_WORDS:
        return None
    return f"the caption has {words} words. Write one of 1 to {MOST_WORDS}."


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
    try:
        value = float(text)
    except ValueError:
        value = math.nan
    if not math.isfinite(value):
        raise ValueError(f"<{tag}> is {text[:40]!r}, not a number of pixels such as 12 or 12.5")
    return value
