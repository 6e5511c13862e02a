"""A data set whose every file has been read and found sound."""

import hashlib
import json
import os
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import asdict, dataclass, replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from trocar_trainables.errors import InputError
from trocar_trainables.images import read_frame
from trocar_trainables.segmentation.cadis import read_cadis
from trocar_trainables.segmentation.catalogue import Catalogue, Frame, SemanticClass
from trocar_trainables.segmentation.data import SegmentationData
from trocar_trainables.segmentation.manifest import read_manifest
from trocar_trainables.segmentation.masks import read_mask
from trocar_trainables.segmentation.splits import deal_videos
from trocar_trainables.segmentation.synthetic import draw_scenes
from trocar_trainables.stages import digest, hash_files, stage

_RARE_BELOW = 0.1
"""The share of training frames under which a class is rare (Pissas et al., section 3)."""
_MOST_NAMED = 3
_BLANK_RANGE = 2
"""Compression leaves this many levels of noise in a frame of one colour."""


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


@dataclass(frozen=True)
class Dataset:
    classes: list[SemanticClass]
    labels: dict[str, int]
    samples: list[Sample]
    notes: list[str]

    @property
    def names(self) -> list[str]:
        return [each.name for each in self.classes]

    def frames(self, split: str) -> list[Frame]:
        return [frame for frame, _ in self.samples if frame.split == split]

    def facts(self, split: str) -> list[Facts]:
        return [facts for frame, facts in self.samples if frame.split == split]

    def videos(self, split: str) -> list[str]:
        return list(dict.fromkeys(frame.video for frame in self.frames(split)))

    def pixels(self, split: str) -> NDArray[np.int64]:
        """Pixel counts, frames × classes."""
        return np.array([facts.pixels for facts in self.facts(split)], np.int64)

    def commonest_size(self) -> tuple[int, int]:
        sizes = Counter((facts.size[0], facts.size[1]) for facts in self.facts("train"))
        return sizes.most_common(1)[0][0]

    def groups(self) -> dict[str, list[int]]:
        """The labels in each group. `rare` is worked out where the data does not define it."""
        groups = defaultdict(list)
        for label, each in enumerate(self.classes):
            for group in each.groups:
                groups[group].append(label)
        rare = np.flatnonzero((self.pixels("train") > 0).mean(axis=0) < _RARE_BELOW)
        groups.setdefault("rare", rare.tolist())
        return dict(groups)

    def fingerprint(self) -> str:
        return digest(
            [
                [(each.id, each.name, each.groups) for each in self.classes],
                [
                    (f.video, f.split, facts.image_hash, facts.mask_hash)
                    for f, facts in self.samples
                ],
            ]
        )


def load_dataset(
    data: SegmentationData, cache: Path, heartbeat: Callable[[], None] = lambda: None
) -> Dataset:
    """Check all the data, and raise one `InputError` with every fault."""
    catalogue = _read_catalogue(data, cache)
    samples, faults = _survey(catalogue, cache, heartbeat)
    problems = [*catalogue.problems, *_merge_alike(faults)]
    notes = [*catalogue.notes, *_blank_frames(samples)]
    if samples and not samples[0][0].split:
        samples = _deal(samples, data.seed)
    problems += _leaks(samples)
    if not problems:
        problems += _empty_splits(samples, data)
    if problems:
        raise InputError(*problems, *(f"Not an error: {note}" for note in _blank_frames(samples)))
    return Dataset(catalogue.classes, catalogue.labels, samples, notes)


def _read_catalogue(data: SegmentationData, cache: Path) -> Catalogue:
    if data.root is None:
        note = "These scenes are synthetic: scores on them say nothing about surgery."
        return replace(read_manifest(draw_scenes(cache), data.ignore), notes=[note])
    if not data.root.is_dir():
        raise InputError(f"{data.root}: no such folder. Correct data.root.")
    if data.format == "cadis":
        return read_cadis(data.root, data)
    return read_manifest(data.root, data.ignore)


def _survey(
    catalogue: Catalogue, cache: Path, heartbeat: Callable[[], None]
) -> tuple[list[Sample], list[str]]:
    """The sound frames with their facts, and the faults of the others."""
    samples: list[Sample] = []
    problems: list[str] = []

    def build(folder: Path) -> None:
        for frame in catalogue.frames:
            heartbeat()
            try:
                samples.append((frame, _examine(frame, catalogue)))
            except InputError as error:
                problems.extend(error.problems)
        if problems:
            # Messages name paths, so they cannot be kept under a key that is only content.
            raise InputError(*problems)
        (folder / "facts.json").write_text(json.dumps([asdict(facts) for _, facts in samples]))

    paths = [path for frame in catalogue.frames for path in (frame.image, frame.mask)]
    if closed := [path for path in paths if not os.access(path, os.R_OK)]:
        return [], [f"{path}: cannot be read. Check its permissions." for path in closed]
    key = {"format": 1, "files": hash_files(paths, cache), "labels": catalogue.labels}
    try:
        folder = stage(cache, "surveys", key, build, heartbeat)
    except InputError:
        return samples, problems
    found = (Facts(**facts) for facts in json.loads((folder / "facts.json").read_bytes()))
    return list(zip(catalogue.frames, found, strict=True)), []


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
        image_hash=hashlib.sha256(image.tobytes()).hexdigest()[:20],
        mask_hash=hashlib.sha256(mask.tobytes()).hexdigest()[:20],
        blank=all(np.ptp(image[..., channel]) <= _BLANK_RANGE for channel in range(3)),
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


def _deal(samples: list[Sample], seed: int) -> list[Sample]:
    shows: dict[str, NDArray[np.bool_]] = {}
    for frame, facts in samples:
        shows[frame.video] = (np.array(facts.pixels) > 0) | shows.get(frame.video, False)
    splits = deal_videos(shows, seed)
    return [(replace(frame, split=splits[frame.video]), facts) for frame, facts in samples]


def _leaks(samples: Iterable[Sample]) -> Iterator[str]:
    splits: dict[str, dict[str, Frame]] = defaultdict(dict)
    originals: dict[str, Frame] = {}
    for frame, facts in samples:
        splits[frame.video].setdefault(frame.split, frame)
        first = originals.setdefault(facts.image_hash, frame)
        if first.split != frame.split and not facts.blank:
            yield (
                f"{frame.image} ({frame.split}) is the same picture as {first.image} "
                f"({first.split}), which would inflate the scores. Remove one of them."
            )
    for video, firsts in splits.items():
        if len(firsts) > 1:
            places = " and ".join(f"{split} ({frame.image})" for split, frame in firsts.items())
            yield f"video {video!r} is in {places}. Keep each video's frames in one split."


def _empty_splits(samples: list[Sample], data: SegmentationData) -> Iterator[str]:
    for split in ("train", "val"):
        if not any(frame.split == split and any(facts.pixels) for frame, facts in samples):
            yield (
                f"{data.root}: no labelled frame is in the {split} split. Training and "
                "validation each need a video of their own."
            )


def _blank_frames(samples: list[Sample]) -> Iterator[str]:
    if blank := [frame for frame, facts in samples if facts.blank]:
        yield (
            f"{len(blank)} frames are blank (all black, or one colour), and are used like any "
            f"other: {', '.join(frame.image.name for frame in blank[:30])}"
            f"{' and more' if len(blank) > 30 else ''}."
        )
