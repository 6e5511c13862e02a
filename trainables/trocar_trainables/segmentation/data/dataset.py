"""A data set whose every file has been read and found sound."""

from collections import Counter, defaultdict
from collections.abc import Callable, Container, Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from trocar_trainables.errors import InputError
from trocar_trainables.hashing import digest
from trocar_trainables.media.dealing import deal_folds, deal_videos, default_sizes
from trocar_trainables.media.images import read_frame
from trocar_trainables.pipeline import Fold, Video
from trocar_trainables.segmentation.data.formats.cadis import read_cadis
from trocar_trainables.segmentation.data.formats.manifest import read_manifest
from trocar_trainables.segmentation.data.formats.synthetic import draw_scenes
from trocar_trainables.segmentation.data.listing import Catalogue, Frame, SemanticClass
from trocar_trainables.segmentation.data.masks import open_mask
from trocar_trainables.segmentation.data.settings import SegmentationData
from trocar_trainables.segmentation.data.survey import Encoding, Facts, Sample, survey
from trocar_trainables.wording import counted

_RARE_BELOW = 0.1
"""The share of training frames under which a class is rare (Pissas et al., section 3)."""


@dataclass(frozen=True)
class Dataset:
    """The classes, and each frame with its split and the facts about it."""

    classes: list[SemanticClass]
    labels: dict[str, int]
    samples: list[Sample]
    notes: list[str]
    encoding: Encoding
    is_dealt: bool = False
    """Whether trocar made the splits, because the data gives none."""
    unfolded: "Dataset | None" = None
    """Of a fold, the data with its own splits."""

    def read_frame(self, frame: Frame) -> NDArray[np.uint8]:
        """A frame's pixels, as height × width × RGB."""
        return read_frame(frame.image, self.encoding.bits or 16)

    def read_mask(self, frame: Frame) -> NDArray[np.uint8]:
        """The label of each of a frame's pixels."""
        return open_mask(frame.mask).labelled(self.labels, self.encoding.readings)

    @property
    def names(self) -> list[str]:
        return [each.name for each in self.classes]

    def frames(self, split: str) -> list[Frame]:
        return [frame for frame, _ in self.samples if frame.split == split]

    def facts(self, split: str) -> list[Facts]:
        return [facts for frame, facts in self.samples if frame.split == split]

    def videos(self, split: str) -> list[str]:
        return list(dict.fromkeys(frame.video for frame in self.frames(split)))

    def digests(self, split: str) -> dict[str, list[str]]:
        """For each video, its frames' digests, without blank frames, which videos share."""
        found: dict[str, set[str]] = {video: set() for video in self.videos(split)}
        for frame, facts in self.samples:
            if frame.split == split and not facts.blank:
                found[frame.video].add(facts.image_hash + facts.signature)
        return {video: sorted(digests) for video, digests in found.items()}

    def pixels(self, split: str) -> NDArray[np.int64]:
        """Pixel counts, frames × classes."""
        return np.array([facts.pixels for facts in self.facts(split)], np.int64)

    def class_pixels(self) -> dict[str, int]:
        """Each class's number of training pixels, by name."""
        return dict(zip(self.names, self.pixels("train").sum(axis=0).tolist(), strict=True))

    def commonest_size(self) -> tuple[int, int]:
        sizes = Counter((facts.size[0], facts.size[1]) for facts in self.facts("train"))
        return sizes.most_common(1)[0][0]

    def groups(self) -> dict[str, list[int]]:
        """The labels in each group. `rare` is worked out where the data does not define it."""
        if self.unfolded:
            return self.unfolded.groups()
        groups = defaultdict(list)
        for label, each in enumerate(self.classes):
            for group in each.groups:
                groups[group].append(label)
        if len(pixels := self.pixels("train")):
            rare = np.flatnonzero((pixels > 0).mean(axis=0) < _RARE_BELOW)
            groups.setdefault("rare", rare.tolist())
        return dict(groups)

    def list_videos(self) -> list[Video]:
        splits = dict.fromkeys(frame.split for frame, _ in self.samples)
        continues = {frame.video: frame.continues for frame, _ in self.samples}
        return [
            Video(name, split, digests, self.is_dealt, continues[name])
            for split in splits
            for name, digests in self.digests(split).items()
        ]

    def deal_folds(self, count: int, seed: int, left_out: Container[str]) -> list[Fold]:
        """Test videos are in no fold. Raises `InputError` if two folds would share a picture."""
        samples = [s for s in self.samples if s[0].split != "test" and s[0].video not in left_out]
        operations = {frame.video: frame.operation for frame, _ in samples}
        folds = [
            Fold(
                train=[video for video in operations if operations[video] not in own],
                val=[video for video in operations if operations[video] in own],
            )
            for own in deal_folds(_classes_shown(samples), count, seed)
        ]
        for fold in folds:
            if leaks := list(_leaks(self.in_fold(fold).samples)):
                raise InputError(*(f"confirm.folds: in one fold, {leak}" for leak in leaks))
        return folds

    def in_fold(self, fold: Fold | None) -> "Dataset":
        """The data with a fold's training and validation videos. Class groups do not change."""
        if fold is None:
            return self
        videos = {
            "train": set(fold["train"]),
            "val": set(fold["val"]),
            "test": set(self.videos("test")),
        }
        samples = [
            (replace(frame, split=split), facts)
            for split, own in videos.items()
            for frame, facts in self.samples
            if frame.video in own
        ]
        return replace(self, samples=samples, unfolded=self)

    def as_one_split(self) -> "Dataset":
        """The data with every frame in the split `all`."""
        return replace(
            self, samples=[(replace(f, split="all"), facts) for f, facts in self.samples]
        )

    def fingerprint(self) -> str:
        """A hash of the classes, pixels, videos and splits. Stored sweeps resume only on theirs."""
        return digest(
            [
                [(each.id, each.name, each.groups) for each in self.classes],
                [
                    (f.video, f.split, facts.image_hash, facts.mask_hash)
                    for f, facts in self.samples
                ],
            ]
        )


_latest: list[tuple[SegmentationData, Dataset]] = []


def load_dataset(
    data: SegmentationData,
    cache: Path,
    heartbeat: Callable[[], None] = lambda: None,
    for_training: bool = True,
) -> Dataset:
    """Check all the data, and raise one `InputError` with every fault.

    Data that is only to be scored may lack a split, and may hold a picture twice.
    """
    catalogue = _read_catalogue(data, cache)
    samples, encoding, faults = survey(catalogue, cache, heartbeat)
    problems = [*catalogue.problems, *faults]
    notes = [*catalogue.notes, *_blank_frames(samples), *_frame_depth(encoding)]
    if is_dealt := bool(samples and not samples[0][0].split):
        samples = _deal(samples, data.seed)
    if for_training:
        problems += _leaks(samples)
    if for_training and not problems:
        problems += _empty_splits(samples, data)
    if problems:
        raise InputError(*problems, *(f"Not an error: {note}" for note in _blank_frames(samples)))
    dataset = Dataset(catalogue.classes, catalogue.labels, samples, notes, encoding, is_dealt)
    _latest[:] = [(data, dataset)]
    return dataset


def recall_dataset(data: SegmentationData, cache: Path) -> Dataset:
    """The data as this process last loaded it, which is recent enough for an estimate.

    Loading looks at every file, and `trocar check` makes many estimates.
    """
    return next((each for key, each in _latest if key == data), None) or load_dataset(data, cache)


def _read_catalogue(data: SegmentationData, cache: Path) -> Catalogue:
    if data.root is None:
        note = "These scenes are synthetic: scores on them say nothing about surgery."
        return replace(read_manifest(draw_scenes(cache), data.ignore), notes=[note])
    if not data.root.is_dir():
        raise InputError(f"{data.root}: no such folder. Correct data.root.")
    if data.format == "cadis":
        return read_cadis(data.root, data)
    return read_manifest(data.root, data.ignore)


def _classes_shown(samples: Iterable[Sample]) -> dict[str, NDArray[np.bool_]]:
    """By operation, so that its parts are dealt together."""
    shows: dict[str, NDArray[np.bool_]] = {}
    for frame, facts in samples:
        shows[frame.operation] = (np.array(facts.pixels) > 0) | shows.get(frame.operation, False)
    return shows


def _deal(samples: list[Sample], seed: int) -> list[Sample]:
    shows = _classes_shown(samples)
    splits = deal_videos(shows, default_sizes(len(shows)), seed)
    return [(replace(frame, split=splits[frame.operation]), facts) for frame, facts in samples]


def _leaks(samples: Iterable[Sample]) -> Iterator[str]:
    """A message for each picture, video and operation that is in two splits."""
    splits: dict[str, dict[str, Frame]] = defaultdict(dict)
    operations: dict[str, dict[str, str]] = defaultdict(dict)
    originals: dict[str, Frame] = {}
    for frame, facts in samples:
        splits[frame.video].setdefault(frame.split, frame)
        # A test video may share an operation, since the gate and `evaluate` leave it out.
        if frame.split != "test":
            operations[frame.operation].setdefault(frame.split, frame.video)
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
    for parts in operations.values():
        if len(set(parts.values())) > 1:
            places = " and ".join(f"{video!r} ({split})" for split, video in parts.items())
            yield f"videos {places} are parts of one operation. Put them in one split."


def _empty_splits(samples: list[Sample], data: SegmentationData) -> Iterator[str]:
    for split in ("train", "val"):
        if not any(frame.split == split and any(facts.pixels) for frame, facts in samples):
            yield (
                f"{data.root}: no labelled frame is in the {split} split. Training and "
                "validation each need a video of their own."
            )


def _frame_depth(encoding: Encoding) -> Iterator[str]:
    if encoding.bits and encoding.bits < 16:
        yield (
            f"The 16-bit frames use {encoding.bits} bits, so {2**encoding.bits - 1:,} is taken "
            "as white."
        )
    if encoding.dark_frames:
        yield (
            f"Nearly black beside the others: {counted(encoding.dark_frames, '16-bit frame')}. If "
            "they are from a camera with fewer bits, scale them to the others' range."
        )


def _blank_frames(samples: list[Sample]) -> Iterator[str]:
    if blank := [frame for frame, facts in samples if facts.blank]:
        yield (
            f"{counted(len(blank), 'blank frame')} (all black, or one colour), used like any "
            f"other: {', '.join(frame.image.name for frame in blank[:30])}"
            f"{' and more' if len(blank) > 30 else ''}."
        )
