"""Dealing out the videos for the splits that the data does not give."""

import functools
from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from trocar_trainables.common.dealing import deal_videos, gate_notes, split_sizes
from trocar_trainables.pipeline import SPLITS
from trocar_trainables.segmentation.data.formats.shared.reading import Entry
from trocar_trainables.segmentation.data.listing import folded


def deal(entries: Sequence[Entry], shown: Sequence[frozenset[int]], keep_train: bool) -> list[str]:
    """Put every entry into a split, and return notes on that.

    Validation and test, where they are not given, get videos that would otherwise train.

    Args:
        entries: The frames, with the splits that are given.
        shown: The ids of the classes that each frame shows.
        keep_train: Take no test videos, since the training videos are an official set.
    """
    named = {entry.split for entry in entries}
    held_out = {folded(entry.video) for entry in entries if entry.split in ("val", "test")}
    free: dict[str, frozenset[int]] = defaultdict(frozenset)
    for entry, classes in zip(entries, shown, strict=True):
        if (video := folded(entry.video)) not in held_out:
            free[video] |= classes
    known = sorted(frozenset().union(*shown), key=str)
    flags = functools.cache(lambda classes: np.isin(known, list(classes)))
    shows = {video: flags(classes) for video, classes in free.items()}
    settled = named | {"test"} if keep_train else named
    sizes = split_sizes(len(free), len(free) + len(held_out), settled)
    splits = deal_videos(shows, sizes, seed=0) if shows else {}
    for entry in entries:
        entry.split = splits.get(folded(entry.video), entry.split)
    return _describe(entries, named)


def _describe(entries: Sequence[Entry], named: set[str]) -> list[str]:
    videos = {
        split: len({folded(entry.video) for entry in entries if entry.split == split})
        for split in SPLITS
    }
    taken = " and ".join(split for split in ("val", "test") if videos[split] and split not in named)
    if named == {""}:
        how = "Dealt out the videos"
    elif taken:
        how = f"Kept the given splits, and took the {taken} videos from train"
    else:
        how = "Kept the given splits of videos"
    sizes = ", ".join(f"{count:,} {split}" for split, count in videos.items())
    listed = f"{how}: {sizes}. The `split` column of frames.csv lists them."
    return [listed, *gate_notes(videos["test"])]
