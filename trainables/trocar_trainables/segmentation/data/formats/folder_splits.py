"""Filling in the splits that a folder of frames does not name."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from trocar_trainables.pipeline import SPLITS
from trocar_trainables.segmentation.data.formats.manifest import folded
from trocar_trainables.segmentation.data.formats.pairing import Pair
from trocar_trainables.segmentation.data.splits import deal_videos, default_sizes
from trocar_trainables.support.wording import counted

_GATE_VIDEOS = 3
"""The test videos that promotion's gate needs."""
_FEWEST_TRAINING = 2
"""The gate's videos are never taken at the cost of these."""


def deal(pairs: Sequence[Pair], classes: Sequence[set[str]]) -> tuple[list[Pair], list[str]]:
    """The pairs, each in a split, and notes on that. `classes` are those that each mask shows.

    Validation and test, where no folder names them, get videos that would otherwise train.
    """
    named = {pair.split for pair in pairs}
    held_out = {folded(pair.video) for pair in pairs if pair.split in ("val", "test")}
    free: dict[str, set[str]] = defaultdict(set)
    for pair, shown in zip(pairs, classes, strict=True):
        if folded(pair.video) not in held_out:
            free[folded(pair.video)] |= shown
    known = sorted(set().union(*classes))
    shows = {video: np.isin(known, list(shown)) for video, shown in free.items()}
    sizes = _sizes(len(free), len(free) + len(held_out), named)
    splits = deal_videos(shows, sizes, seed=0) if shows else {}
    dealt = [replace(pair, split=splits.get(folded(pair.video), pair.split)) for pair in pairs]
    return dealt, _describe(dealt, named)


def _sizes(free: int, videos: int, named: set[str]) -> dict[str, int]:
    """How many of the `free` videos each split gets, out of `videos` in all."""
    val = 0 if "val" in named else min(max(round(0.2 * free), 1), free)
    test = 0 if "test" in named else max(round(0.15 * videos), _GATE_VIDEOS)
    test = min(test, max(free // 3, _GATE_VIDEOS))
    if test and free - val - test < _FEWEST_TRAINING:
        if free == videos:
            return default_sizes(videos)
        test = 0
    return {"train": free - val - test, "val": val, "test": test}


def _describe(pairs: Sequence[Pair], named: set[str]) -> list[str]:
    videos = {
        split: len({folded(pair.video) for pair in pairs if pair.split == split})
        for split in SPLITS
    }
    taken = " and ".join(split for split in ("val", "test") if videos[split] and split not in named)
    if named == {""}:
        how = "Dealt out the videos"
    elif taken:
        how = f"Kept your folders' splits, and took the {taken} videos from train"
    else:
        how = "Kept your folders' splits"
    sizes = ", ".join(f"{count} {split}" for split, count in videos.items())
    notes = [f"{how}: {sizes}. The `split` column of frames.csv lists them."]
    if videos["test"] < _GATE_VIDEOS:
        notes.append(
            f"Promotion's gate needs {_GATE_VIDEOS} test videos to replace a champion, and this "
            f"data has {counted(videos['test'], 'test video')}. Add videos with `test` as their "
            "split."
        )
    return notes
