"""Decoding every frame and mask once, and keeping what that showed."""

import json
import os
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np

from trocar_trainables.common.images import hash_pixels, is_blank, read_frame, refuse_huge
from trocar_trainables.errors import InputError
from trocar_trainables.segmentation.data.listing import Catalogue, Frame
from trocar_trainables.segmentation.data.masks import read_mask
from trocar_trainables.stages import stage
from trocar_trainables.support.hashing import hash_files

_MOST_NAMED = 3


@dataclass(frozen=True)
class Facts:
    """What decoding a frame and its mask showed."""

    size: list[int]
    """Width and height."""
    image_hash: str
    mask_hash: str
    blank: bool
    pixels: list[int]
    """The number of pixels of each class."""


Sample = tuple[Frame, Facts]


def survey(
    catalogue: Catalogue, cache: Path, heartbeat: Callable[[], None]
) -> tuple[list[Sample], list[str]]:
    """The sound frames with their facts, and the faults of the others."""
    samples: list[Sample] = []
    problems: list[str] = []
    frames, refused = _fit_to_hash(catalogue.frames)

    def build(folder: Path) -> None:
        for frame in frames:
            heartbeat()
            try:
                samples.append((frame, _examine(frame, catalogue)))
            except InputError as error:
                problems.extend(error.problems)
        if problems:
            # Messages name paths, so they cannot be kept under a key that is only content.
            raise InputError(*problems)
        (folder / "facts.json").write_text(json.dumps([asdict(facts) for _, facts in samples]))

    paths = [path for frame in frames for path in (frame.image, frame.mask)]
    key = {"format": 2, "files": hash_files(paths, cache), "labels": catalogue.labels}
    try:
        folder = stage(cache, "surveys", key, build, heartbeat)
    except InputError:
        return samples, list(_merge_alike(refused + problems))
    found = (Facts(**facts) for facts in json.loads((folder / "facts.json").read_bytes()))
    return list(zip(frames, found, strict=True)), list(_merge_alike(refused))


def _fit_to_hash(frames: list[Frame]) -> tuple[list[Frame], list[str]]:
    """The frames whose files may be read and are not huge, and the faults of the others."""
    fit, problems = [], []
    for frame in frames:
        paths = (frame.image, frame.mask)
        closed = [path for path in paths if not os.access(path, os.R_OK)]
        faults = [f"{path}: cannot be read. Check its permissions." for path in closed]
        try:
            refuse_huge(paths)
        except InputError as error:
            faults += error.problems
        problems += faults
        if not faults:
            fit.append(frame)
    return fit, problems


def _examine(frame: Frame, catalogue: Catalogue) -> Facts:
    problems: list[str] = []
    try:
        image = read_frame(frame.image)
    except InputError as error:
        problems += error.problems
    try:
        mask = read_mask(frame.mask, catalogue.labels)
    except InputError as error:
        problems += error.problems
    if problems:
        raise InputError(*problems)
    height, width = image.shape[:2]
    if mask.shape != (height, width):
        raise InputError(
            f"{frame.mask}: {mask.shape[1]}×{mask.shape[0]} pixels, but its frame "
            f"{frame.image.name} has {width}×{height}. Export both at one size."
        )
    count = len(catalogue.classes)
    return Facts(
        size=[width, height],
        image_hash=hash_pixels(image),
        mask_hash=hash_pixels(mask),
        blank=is_blank(image),
        pixels=np.bincount(mask.ravel(), minlength=count)[:count].tolist(),
    )


def _merge_alike(problems: list[str]) -> Iterator[str]:
    """One line for a fault that many files share, so that it does not hide the other faults."""
    files = defaultdict(list)
    for problem in problems:
        file, _, cause = problem.partition(": ")
        files[cause].append(file)
    for cause, named in files.items():
        more = f" and {len(named) - _MOST_NAMED} more" if len(named) > _MOST_NAMED else ""
        yield f"{', '.join(named[:_MOST_NAMED])}{more}: {cause}"
