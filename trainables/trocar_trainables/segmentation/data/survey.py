"""Decoding every frame and mask to check it, and caching the facts about each."""

import json
import os
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from trocar_trainables.common.recognition import signature
from trocar_trainables.errors import InputError
from trocar_trainables.hashing import hash_files
from trocar_trainables.media.images import (
    bits_needed,
    hash_pixels,
    is_blank,
    read_levels,
    refuse_huge,
    to_8_bits,
)
from trocar_trainables.progress import progress
from trocar_trainables.segmentation.data.listing import Catalogue, Frame
from trocar_trainables.segmentation.data.masks import MaskValues, open_mask, usual_readings
from trocar_trainables.stages import stage

_MOST_NAMED = 3
_DARK_BITS = 4
"""A frame that leaves this many of the highest bits unused is nearly black."""


@dataclass(frozen=True)
class Facts:
    """What decoding a frame and its mask showed."""

    size: list[int]
    """Width and height."""
    image_hash: str
    signature: str
    mask_hash: str
    blank: bool
    pixels: list[int]
    """The number of pixels of each class."""


@dataclass(frozen=True)
class Encoding:
    """What the values in the files mean. No single file can show this, but all of them do."""

    bits: int | None = None
    """How many bits the 16-bit frames use; None if there are no such frames."""
    readings: dict[str, str] = field(default_factory=dict)
    """Whether masks hold ids or colours; see `masks.usual_readings`."""
    dark_frames: int = 0
    """How many 16-bit frames are nearly black at that depth."""


Sample = tuple[Frame, Facts]


@dataclass(slots=True)
class _Finding:
    """The facts about a frame or else its faults, and what it shows of the encoding."""

    facts: Facts | None = None
    problems: tuple[str, ...] = ()
    brightest: int | None = None
    """The highest level of a 16-bit frame."""
    values: MaskValues | None = None


def survey(
    catalogue: Catalogue, cache: Path, heartbeat: Callable[[], None]
) -> tuple[list[Sample], Encoding, list[str]]:
    """The sound frames with their facts, the data's encoding, and the other frames' faults."""
    samples: list[Sample] = []
    frames, refused = _fit_to_hash(catalogue.frames)

    def build(folder: Path) -> None:
        findings, encoding = _examine_all(frames, catalogue, heartbeat)
        if problems := [problem for each in findings for problem in each.problems]:
            samples.extend(
                (frame, each.facts)
                for frame, each in zip(frames, findings, strict=True)
                if each.facts
            )
            # Messages name paths, so they cannot be kept under a key that is only content.
            raise InputError(*problems)
        stored = {"encoding": vars(encoding), "facts": [vars(each.facts) for each in findings]}
        (folder / "facts.json").write_text(json.dumps(stored))

    paths = [path for frame in frames for path in (frame.image, frame.mask)]
    key = {"format": 4, "files": hash_files(paths, cache), "labels": catalogue.labels}
    try:
        folder = stage(cache, "surveys", key, build, heartbeat)
    except InputError as error:
        return samples, Encoding(), list(merge_alike([*refused, *error.problems]))
    stored = json.loads((folder / "facts.json").read_bytes())
    samples = [(frame, Facts(**each)) for frame, each in zip(frames, stored["facts"], strict=True)]
    return samples, Encoding(**stored["encoding"]), list(merge_alike(refused))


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


def _examine_all(
    frames: list[Frame], catalogue: Catalogue, heartbeat: Callable[[], None]
) -> tuple[list[_Finding], Encoding]:
    """Read every frame, work out the encoding, and read those again that it changes."""

    def examine(frame: Frame, encoding: Encoding) -> _Finding:
        heartbeat()
        return _examine(frame, catalogue, encoding)

    findings = [examine(frame, Encoding()) for frame in progress(frames, "Checking frames")]
    held = Counter(each.values for each in findings if each.values)
    readings = usual_readings(held, catalogue.labels)
    peaks = [each.brightest for each in findings if each.brightest is not None]
    bits = bits_needed(max(peaks)) if peaks else None
    dark = sum(0 < peak < 2 ** (bits - _DARK_BITS) for peak in peaks) if bits else 0
    encoding = Encoding(bits, readings, dark)
    misread = {
        values
        for values in held
        if values.read(catalogue.labels, readings) != values.read(catalogue.labels)
    }
    again = [
        row
        for row, each in enumerate(findings)
        if each.values in misread or (each.brightest is not None and bits != 16)
    ]
    for row in progress(again, "Reading frames again"):
        findings[row] = examine(frames[row], encoding)
    return findings, encoding


def _examine(frame: Frame, catalogue: Catalogue, encoding: Encoding) -> _Finding:
    found = _Finding()
    try:
        levels = read_levels(frame.image)
        found.brightest = None if levels.dtype == np.uint8 else int(levels.max())
        image = to_8_bits(levels, encoding.bits or 16)
    except InputError as error:
        found.problems += error.problems
    try:
        stored = open_mask(frame.mask)
        found.values = stored.values
        mask = stored.labelled(catalogue.labels, encoding.readings)
    except InputError as error:
        found.problems += error.problems
    if found.problems:
        return found
    height, width = image.shape[:2]
    if mask.shape != (height, width):
        found.problems = (
            f"{frame.mask}: {mask.shape[1]}×{mask.shape[0]} pixels, but its frame "
            f"{frame.image.name} has {width}×{height}. Export both at one size.",
        )
        return found
    count = len(catalogue.classes)
    found.facts = Facts(
        size=[width, height],
        image_hash=hash_pixels(image),
        signature=signature(image),
        mask_hash=hash_pixels(mask),
        blank=is_blank(image),
        pixels=np.bincount(mask.ravel(), minlength=count)[:count].tolist(),
    )
    return found


def merge_alike(problems: Iterable[str]) -> Iterator[str]:
    """One line for a fault that many files share, so that it does not hide the other faults."""
    files = defaultdict(list)
    for problem in problems:
        file, _, cause = problem.partition(": ")
        files[cause].append(file)
    for cause, named in files.items():
        more = f" and {len(named) - _MOST_NAMED} more" if len(named) > _MOST_NAMED else ""
        yield f"{', '.join(named[:_MOST_NAMED])}{more}: {cause}"
