"""The times of a sequence's frames, and the spans of time that have one caption."""

import re
from collections.abc import Hashable, Sequence
from itertools import pairwise
from statistics import median

from trocar_trainables.media.folders import natural_order

_SHORTEST_BREAK = 10
"""In seconds, and in multiples of the sequence's usual gap."""


def frame_times(names: Sequence[str], fps: float | None) -> list[float]:
    """In seconds or, without `fps`, the frames' numbers.

    A frame's number is the last one in its name that tells all the frames apart. Among names that
    differ only in their numbers, it must also rise with them, as a clock's seconds do not. Without
    such a number, the frames are numbered in the order given.
    """
    fps = fps or 1
    found = [re.findall(r"\d+", name)[::-1] for name in names]
    is_regular = len({re.sub(r"\d+", "", name) for name in names}) == 1
    order = sorted(range(len(names)), key=lambda row: natural_order(names[row]))
    for digits in zip(*found, strict=False):
        numbers = [int(each[-15:]) for each in digits]
        rises = all(numbers[a] < numbers[b] for a, b in pairwise(order))
        if rises or (not is_regular and len(set(numbers)) == len(numbers)):
            return [number / fps for number in numbers]
    return [number / fps for number in range(len(names))]


def usual_gap(seconds: Sequence[float]) -> float:
    """`seconds` is in order."""
    return median([after - before for before, after in pairwise(seconds)] or [1])


def longest_gap(seconds: Sequence[float]) -> float:
    """Frames that are further apart than this have a break between them."""
    return _SHORTEST_BREAK * max(1, usual_gap(seconds))


def find_spans(captions: Sequence[Hashable], seconds: Sequence[float]) -> list[range]:
    """Each span's frames. Nothing is known of a break between frames, so it ends a span."""
    longest = longest_gap(seconds)
    starts = [
        row
        for row, caption in enumerate(captions)
        if row == 0 or caption != captions[row - 1] or seconds[row] - seconds[row - 1] > longest
    ]
    return [range(*ends) for ends in zip(starts, [*starts[1:], len(captions)], strict=False)]
