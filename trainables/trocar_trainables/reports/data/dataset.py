"""What is read from a space's `data`."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np

from trocar_trainables.errors import InputError
from trocar_trainables.hashing import digest
from trocar_trainables.media.dealing import deal_folds
from trocar_trainables.pipeline import Fold, Video
from trocar_trainables.reports.data.instruments import TISSUES, Instruments
from trocar_trainables.reports.data.settings import DOMAINS
from trocar_trainables.reports.portable.vocabulary import EOS, Vocabulary, tokenize
from trocar_trainables.wording import counted

MOST_WORDS = 200


@dataclass(frozen=True)
class Frame:
    domain: str
    split: str
    sequence: str
    """The sequence's folder from the root, or else the video's name."""
    path: Path
    """The image, or the precomputed features."""
    caption: str
    classes: list[str]
    """Of each annotated region. A table's frames and precomputed features have none."""
    boxes: list[list[float]]
    """One for each of `classes`, or none at all."""
    digest: str | None = None
    """Of the pixels, or of the precomputed features. A blank frame has none."""
    seconds: float = 0.0
    is_timed: bool = False
    """If not, `seconds` holds the frame's number, which only orders and spaces the frames."""

    @property
    def name(self) -> str:
        return f"{self.sequence}/{self.path.stem}"


def caption_fault(caption: str) -> str | None:
    words = len(tokenize(caption))
    if 0 < words <= MOST_WORDS:
        return None
    return f"the caption has {words} words. Write one of 1 to {MOST_WORDS}."


def list_digests(frames: Iterable[Frame]) -> list[str]:
    """What identifies these frames without naming them. Sorting hides their order and sequences."""
    return sorted({frame.digest for frame in frames if frame.digest})


def by_sequence(frames: Iterable[Frame]) -> dict[str, list[int]]:
    """The positions of each sequence's frames, in order of time."""
    found: dict[str, list[tuple[float, int]]] = defaultdict(list)
    for position, frame in enumerate(frames):
        found[frame.sequence].append((frame.seconds, position))
    return {name: [position for _, position in sorted(own)] for name, own in found.items()}


@dataclass(frozen=True)
class Dataset:
    fingerprint: str
    frames: list[Frame]
    notes: list[str]
    precomputed: bool = False
    listed_instruments: tuple[str, ...] = ()
    """Those that the space lists."""

    def select(self, split: str, domain: str | None = None) -> list[Frame]:
        return [f for f in self.frames if split in ("all", f.split) and domain in (None, f.domain)]

    @cached_property
    def domains(self) -> list[str]:
        return [domain for domain in DOMAINS if any(f.domain == domain for f in self.frames)]

    @cached_property
    def searched(self) -> list[Frame]:
        """The frames that a search may see, in the order of the cached crops and features."""
        return [frame for frame in self.frames if frame.split != "test"]

    @cached_property
    def old_classes(self) -> list[str]:
        return sorted({name for frame in self.select("train", "source") for name in frame.classes})

    @cached_property
    def classes(self) -> list[str]:
        """The source's training classes, then those that the target's training split adds."""
        seen = {name for frame in self.select("train", "target") for name in frame.classes}
        return self.old_classes + sorted(seen.difference(self.old_classes))

    @cached_property
    def instruments(self) -> Instruments:
        """The listed ones, or else all classes but the tissue."""
        annotated = {name for frame in self.frames for name in frame.classes}
        return Instruments(self.listed_instruments or annotated - TISSUES)

    def with_absent(self, instruments: Iterable[str]) -> "Dataset":
        """The data, listing also those of a model's instruments that it never shows.

        To name one is then a hallucination, and the frames show the same for every model.
        """
        texts = {text for frame in self.frames for text in (frame.caption, *frame.classes)}
        absent = [name for name in instruments if not any(map(Instruments([name]).named_in, texts))]
        names = self.instruments.names
        return replace(self, listed_instruments=(*names, *absent)) if names else self

    @cached_property
    def has_triplets(self) -> bool:
        captions = {frame.caption for frame in self.searched}
        is_list = self.instruments.is_list_of_triplets
        return any(map(self.instruments.named_in, captions)) and all(map(is_list, captions))

    def shown(self, frame: Frame) -> frozenset[str]:
        """The instruments among a frame's regions. Where those cannot tell, its caption does."""
        named = self.instruments.named_in(frame.caption)
        if not frame.classes:
            return named
        return (named - self._annotated).union(*map(self.instruments.named_in, frame.classes))

    @cached_property
    def _annotated(self) -> set[str]:
        """The instruments that a class names, as `monopolar_curved_scissors` names `scissors`."""
        classes = {name for frame in self.frames for name in frame.classes}
        return set().union(*map(self.instruments.named_in, classes))

    @cached_property
    def vocabulary(self) -> Vocabulary:
        vocabulary = Vocabulary.learn(frame.caption for frame in self.select("train"))
        if not vocabulary.words[EOS + 1 :]:
            raise InputError("no word occurs twice in the training captions. Add more frames.")
        return vocabulary

    def require_boxes(self, frames: Iterable[Frame]) -> None:
        """Raise `InputError` unless a model that reads boxes can describe these frames."""
        lacking = [frame for frame in frames if not frame.boxes]
        if lacking and not self.precomputed:
            sequences = list(dict.fromkeys(frame.sequence for frame in lacking))
            raise InputError(
                f"the model reads boxes, and there are none for {counted(len(lacking), 'frame')} "
                f"of {', '.join(sequences[:5])}{' and more' * (len(sequences) > 5)}, such as "
                f"{lacking[0].path}. Leave those sequences out, or use params.regions=patches."
            )

    def list_videos(self) -> list[Video]:
        found: dict[tuple[str, str], list[Frame]] = defaultdict(list)
        for frame in self.frames:
            found[frame.sequence, frame.split].append(frame)
        return [Video(name, split, list_digests(own)) for (name, split), own in found.items()]

    def deal_folds(self, count: int) -> list[list[str]]:
        """The sequences of each fold, which has some of each domain. Test sequences are in none."""
        folds: list[list[str]] = [[] for _ in range(count)]
        known = self.classes or self.instruments.names
        for domain in self.domains:
            shown: dict[str, set[str]] = defaultdict(set)
            for frame in self.searched:
                if frame.domain == domain:
                    shown[frame.sequence].update(frame.classes or self.shown(frame))
            shows = {name: np.isin(known, list(own)) for name, own in shown.items()}
            for fold, own in zip(folds, deal_folds(shows, count, 0, f"the {domain}"), strict=True):
                fold += own
        return folds

    def in_fold(self, fold: Fold | None) -> "Dataset":
        """The data with a fold's training and validation sequences, and a fingerprint of its own.

        So a fold shares no trained stage with the search, whose extractor has seen its videos.
        """
        if fold is None:
            return self
        frames = [
            replace(frame, split=split)
            for split, own in (("train", fold["train"]), ("val", fold["val"]))
            for frame in self.searched
            if frame.sequence in own
        ]
        fingerprint = digest([self.fingerprint, fold])
        return replace(self, fingerprint=fingerprint, frames=[*frames, *self.select("test")])

    def commonest_caption(self, domain: str) -> str:
        captions = Counter(" ".join(tokenize(f.caption)) for f in self.select("train", domain))
        return captions.most_common(1)[0][0]
