"""Dealing whole videos out to training, validation and test."""

from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

from trocar_trainables.common.seeds import derive_seed


def default_sizes(videos: int) -> dict[str, int]:
    """How many videos each split gets where a manifest names none. Stored sweeps rely on it."""
    val, test = max(round(0.2 * videos), min(3, videos // 3), 1), round(0.15 * videos)
    return {"train": videos - val - test, "val": val, "test": test}


def deal_videos(
    shows: Mapping[str, NDArray[np.bool_]], sizes: Mapping[str, int], seed: int
) -> dict[str, str]:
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
