"""Dealing whole videos out to splits or folds, so that each gets the rare classes."""

from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

from trocar_trainables.errors import InputError
from trocar_trainables.training.seeds import derive_seed
from trocar_trainables.wording import counted

Shows = Mapping[str, NDArray[np.bool_]]
"""For each video, whether it shows each class."""

GATE_VIDEOS = 3
"""The test videos that promotion's gate needs."""
_SPARING_THEM = 10
"""From this many videos on, half still train once validation and the gate have theirs."""


def default_sizes(videos: int) -> dict[str, int]:
    """How many videos each split gets where a manifest names none. Stored sweeps rely on it."""
    val, test = max(round(0.2 * videos), min(3, videos // 3), 1), round(0.15 * videos)
    return {"train": videos - val - test, "val": val, "test": test}


def gate_notes(test_videos: int) -> list[str]:
    """What `trocar init` says of a test split that is too small."""
    note = (
        f"Promotion's gate needs {GATE_VIDEOS} test videos to replace a champion, and this data "
        f"has {counted(test_videos, 'test video')}. Add videos to the split `test`."
    )
    return [note] if test_videos < GATE_VIDEOS else []


def deal_missing_splits(shows: Shows, given: Mapping[str, str], keep_train: bool) -> dict[str, str]:
    """Each video's split. Validation and test, unless given, get videos that would otherwise train.

    With `keep_train`, the training videos are an official set, and the test split gets none.
    """
    free = {video: each for video, each in shows.items() if given.get(video, "train") == "train"}
    count, named = len(free), set(given.values())
    videos = count + sum(split in ("val", "test") for split in given.values())
    val = 0 if "val" in named else min(max(round(0.2 * count), 1), count)
    test = round(0.15 * videos) if count == videos else 0
    if count >= _SPARING_THEM:
        test = max(min(round(0.15 * videos), count // 3), GATE_VIDEOS)
    test = 0 if keep_train or "test" in named else test
    sizes = {"train": count - val - test, "val": val, "test": test}
    return {**given, **(deal_videos(free, sizes, seed=0) if free else {})}


def deal_videos(shows: Shows, sizes: Mapping[str, int], seed: int) -> dict[str, str]:
    """Each video's split, given which classes it shows. Rare classes are placed first."""
    room = dict(sizes)
    waiting = dict.fromkeys(sorted(shows, key=lambda video: derive_seed(seed, "split", video)))
    dealt: dict[str, str] = {}

    def place(video: str, split: str) -> None:
        del waiting[video]
        dealt[video] = split
        room[split] -= 1

    for label in np.argsort(np.sum(list(shows.values()), axis=0), kind="stable"):
        for split in room:
            has_it = any(shows[video][label] for video in dealt if dealt[video] == split)
            offer = next((video for video in waiting if shows[video][label]), None)
            if offer is not None and room[split] and not has_it:
                place(offer, split)
    for split in room:
        for video in list(waiting)[: room[split]]:
            place(video, split)
    return dealt


def deal_folds(shows: Shows, count: int, seed: int, owner: str = "the data") -> list[list[str]]:
    """Divide the videos into `count` nearly equal lists. `owner` names them in an error."""
    if len(shows) < count:
        raise InputError(
            f"confirm.folds: {count} folds need as many videos, and {owner} has "
            f"{counted(len(shows), 'video')} for training and validation. Ask for fewer folds."
        )
    sizes = {str(fold): len(range(fold, len(shows), count)) for fold in range(count)}
    dealt = deal_videos(shows, sizes, seed)
    return [[video for video in shows if dealt[video] == fold] for fold in sizes]
