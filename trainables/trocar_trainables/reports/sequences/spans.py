"""Runs of frames that have one caption."""

from collections.abc import Hashable, Sequence

from trocar_trainables.reports.data.timing import longest_gap


def find_spans(captions: Sequence[Hashable], seconds: Sequence[float]) -> list[range]:
    """Each span's frames. Nothing is known of a break between frames, so it ends a span."""
    longest = longest_gap(seconds)
    starts = [
        row
        for row, caption in enumerate(captions)
        if row == 0 or caption != captions[row - 1] or seconds[row] - seconds[row - 1] > longest
    ]
    return [range(*ends) for ends in zip(starts, [*starts[1:], len(captions)], strict=False)]
