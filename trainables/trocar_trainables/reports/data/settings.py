"""A space's `data`, and what is read from it."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Literal, Self

import numpy as np
from pydantic import ConfigDict, Field, model_validator

from trocar_trainables.common.dealing import deal_folds
from trocar_trainables.errors import InputError
from trocar_trainables.pipeline import Fold
from trocar_trainables.reports.portable.vocabulary import EOS, Vocabulary, tokenize
from trocar_trainables.support.hashing import digest
from trocar_trainables.support.settings import Settings

DOMAINS = ("source", "target")


class Domain(Settings):
    model_config = ConfigDict(coerce_numbers_to_str=True)

    folder: str | None = None
    """Relative to the root. Left out, it is the domain's name."""
    train: list[str] = []
    """Sequences. `3` stands for the folder `3` or `seq_3`."""
    val: list[str] = []
    test: list[str] = []


class ReportsData(Settings):
    format: Literal["frames", "precomputed", "synthetic"] = "frames"
    root: Path | None = None
    source: Domain = Domain()
    target: Domain = Domain()
    synthetic_frames: int = Field(24, ge=2, le=1000)
    """The length of each drawn sequence."""
    official_meteor: bool = False

    @model_validator(mode="after")
    def _check_format(self) -> Self:
        problems = []
        if self.format == "synthetic" and self.root:
            problems.append("the synthetic format reads no root. Remove it, or set format: frames.")
        if self.format != "synthetic" and not self.root:
            problems.append("root is required. Set it in the space, or add data.root=FOLDER.")
        for name in DOMAINS:
            domain: Domain = getattr(self, name)
            if self.format == "frames" and not (domain.train and domain.val):
                problems.append(f"list the sequences of {name}.train and of {name}.val.")
            if self.format != "frames" and (domain.train or domain.val or domain.test):
                problems.append(
                    f"the {self.format} format has its own splits. Remove the lists from {name}."
                )
        if problems:
            raise ValueError(" ".join(problems))
        return self

    def folder(self, domain: str) -> str:
        return str(getattr(self, domain).folder or domain).replace("\\", "/")


@dataclass(frozen=True)
class Frame:
    domain: str
    split: str
    sequence: str
    """The sequence's folder, from the root."""
    path: Path
    """The image, or the precomputed features."""
    caption: str
    classes: list[str]
    """Of each region. Precomputed features have neither these nor boxes."""
    boxes: list[list[float]]
    digest: str | None = None
    """Of the pixels, or of the precomputed features. A blank frame has none."""

    @property
    def name(self) -> str:
        return f"{self.sequence}/{self.path.stem}"


def list_digests(frames: Iterable[Frame]) -> list[str]:
    """What identifies these frames without naming them. Sorting hides their order and sequences."""
    return sorted({frame.digest for frame in frames if frame.digest})


@dataclass(frozen=True)
class Dataset:
    fingerprint: str
    frames: list[Frame]
    notes: list[str]
    precomputed: bool

    def select(self, split: str, domain: str | None = None) -> list[Frame]:
        return [f for f in self.frames if f.split == split and domain in (None, f.domain)]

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
    def vocabulary(self) -> Vocabulary:
        vocabulary = Vocabulary.learn(frame.caption for frame in self.select("train"))
        if not vocabulary.words[EOS + 1 :]:
            raise InputError("no word occurs twice in the training captions. Add more frames.")
        return vocabulary

    def deal_folds(self, count: int) -> list[list[str]]:
        """The sequences of each fold, which has some of each domain. Test sequences are in none."""
        folds: list[list[str]] = [[] for _ in range(count)]
        for domain in DOMAINS:
            shown: dict[str, set[str]] = defaultdict(set)
            for frame in self.searched:
                if frame.domain == domain:
                    shown[frame.sequence].update(frame.classes)
            shows = {name: np.isin(self.classes, list(own)) for name, own in shown.items()}
            for fold, own in zip(folds, deal_folds(shows, count, 0, f"the {domain}"), strict=True):
                fold += own
        return folds

    def in_fold(self, fold: Fold | None) -> "Dataset":
        """The data with a fold's training and validation sequences, and a fingerprint of its own.

        So a fold shares no stage with the search, whose extractor has seen the fold's videos.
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
