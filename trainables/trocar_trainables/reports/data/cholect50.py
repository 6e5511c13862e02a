"""CholecT50 as published: `labels/VIDnn.json`, and `videos/VIDnn/NNNNNN.png` at one frame a second.

A frame's caption is filled in from its action triplets.
"""

import json
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Annotated

from pydantic import BaseModel, Field, FiniteFloat, NonNegativeInt, ValidationError

from trocar_trainables.errors import InputError
from trocar_trainables.media.images import list_images
from trocar_trainables.media.tables import read_text
from trocar_trainables.reports.data.dataset import Frame
from trocar_trainables.reports.data.instruments import class_name
from trocar_trainables.reports.data.settings import ReportsData
from trocar_trainables.settings import describe

NO_INSTRUMENT = "no instrument is in view"
FPS = 1

_WHOLE_FRAME = [0.0, 0.0, 1.0, 1.0]
_TRIPLET, _INSTRUMENT, _BOX = 0, 1, slice(3, 7)
"""Places in an action's row. A box is x, y, width and height. What is absent is negative."""


class _Categories(BaseModel):
    instrument: dict[int, str]
    triplet: dict[int, Annotated[str, Field(pattern=r"^[^,]+,[^,]+,[^,]+$")]]


class _Labels(BaseModel):
    categories: _Categories
    annotations: dict[NonNegativeInt, list[Annotated[list[FiniteFloat], Field(min_length=7)]]]


def label_files(root: Path) -> dict[str, Path]:
    """By the video's name."""
    files = sorted(root.glob("labels/VID*.json"))
    return {path.stem: path for path in files if re.fullmatch(r"VID\d+", path.stem)}


def video_number(name: str) -> str:
    return re.sub(r"^(?:VID)?0*(?=\d)", "", name.upper())


def read_labels(path: Path) -> dict[int, tuple[str, list[str], list[list[float]]]]:
    """Each labelled frame's caption, classes and boxes, whose corners are fractions of the frame.

    As in the paper's data, the first region is the tissue. Here it is the whole frame.
    """
    try:
        labels = _Labels.model_validate(json.loads(read_text(path)))
        return {
            number: _describe(actions, labels.categories)
            for number, actions in sorted(labels.annotations.items())
        }
    except ValidationError as error:
        cause = describe(error)[0][:200]
    except (ValueError, RecursionError) as error:
        cause = str(error)
    except KeyError as error:
        cause = f"`categories` lacks the id {error}"
    raise InputError(f"{path}: not CholecT50's labels ({cause}). Restore the published file.")


def list_cholect50(data: ReportsData, problems: list[str], notes: list[str]) -> Iterator[Frame]:
    """The frames' boxes are in fractions, as `read_labels` gives them."""
    assert data.root is not None
    if not (files := label_files(data.root)):
        raise InputError(f"{data.root}: holds no labels/VIDnn.json. Correct data.root.")
    unlabelled = 0
    for domain, split, video in data.find_videos(files, video_number, problems):
        try:
            labels = read_labels(files[video])
        except InputError as error:
            problems += error.problems
            continue
        folder = data.root / "videos" / video
        images = {int(path.stem): path for path in list_images(folder) if path.stem.isdecimal()}
        unlabelled += len(images.keys() - labels.keys())
        if missing := sorted(labels.keys() - images.keys()):
            problems.append(
                f"{folder}: lacks {len(missing):,} of the frames that {files[video].name} labels, "
                f"such as {missing[0]:06}.png. Restore them."
            )
            continue
        if not labels:
            problems.append(f"{files[video]}: labels no frame. Leave the video out.")
        for number, (caption, classes, boxes) in labels.items():
            content = images[number], caption, classes, boxes if data.boxes else []
            seconds = number / (data.fps or FPS)
            yield Frame(domain, split, video, *content, seconds=seconds, is_timed=True)
    if unlabelled:
        notes.append(f"Frames without labels, which are left out: {unlabelled}.")


def _describe(
    actions: Sequence[Sequence[float]], names: _Categories
) -> tuple[str, list[str], list[list[float]]]:
    clauses, regions = set(), dict[tuple[str, tuple[float, ...]], None]()
    for row in actions:
        if row[_TRIPLET] >= 0:
            instrument, verb, target = names.triplet[int(row[_TRIPLET])].split(",")
        elif row[_INSTRUMENT] >= 0:
            instrument, verb, target = names.instrument[int(row[_INSTRUMENT])], "null_verb", ""
        else:
            continue
        doing = "idle" if verb == "null_verb" else _participle(verb)
        clause = f"{instrument} is {doing} {target.removesuffix('null_target')}"
        clauses.add(" ".join(clause.replace("_", " ").split()))
        regions[class_name(instrument), tuple(row[_BOX])] = None
    boxes = [[x, y, x + width, y + height] for _, (x, y, width, height) in regions]
    is_boxed = all(left < right and top < bottom for left, top, right, bottom in boxes)
    return (
        ", ".join(sorted(clauses)) or NO_INSTRUMENT,
        ["tissue", *(name for name, _ in regions)],
        [_WHOLE_FRAME, *boxes] if is_boxed else [],
    )


def _participle(verb: str) -> str:
    return {"clip": "clipping", "cut": "cutting"}.get(verb, f"{verb.removesuffix('e')}ing")
