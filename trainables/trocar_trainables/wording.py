"""Phrases that many messages share, and progress messages for long loops."""

import difflib
import logging
import time
from collections.abc import Collection, Iterable, Iterator, Sized
from typing import TypeVar

Item = TypeVar("Item")

_MANY = 2000
_SHORTEST_PAUSE, _LONGEST_PAUSE = 2, 30
"""The seconds between two messages."""


def counted(count: float, noun: str) -> str:
    """As in `1 frame` and `1,200 frames`."""
    plural = "" if count == 1 else "es" if noun.endswith("s") else "s"
    return f"{count:,.0f} {noun}{plural}"


def some(names: Collection[object], most: int = 5) -> str:
    """The first few names, and how many more there are."""
    more = f" and {len(names) - most:,} more" * (len(names) > most)
    return ", ".join(str(name) for name, _ in zip(names, range(most), strict=False)) + more


def suggest(word: str, known: Iterable[str]) -> str:
    """The end of a message about an unknown word: the closest known one, or else all of them."""
    known = list(known)
    if close := difflib.get_close_matches(word, known, n=1):
        return f"did you mean {close[0]!r}?"
    return f"choose from {', '.join(known)}." if known else "there are none to choose from."


def progress(items: Iterable[Item], doing: str, total: int = 0) -> Iterator[Item]:
    """Yield the items, and log how many are done, at each tenth or so. A quick loop logs nothing.

    Args:
        items: What the caller works through.
        doing: Starts each message, as in "Checking frames".
        total: How many items are expected, if they have no length. 0 means unknown.
    """
    total = len(items) if isinstance(items, Sized) else total
    told, told_at = 0, time.monotonic()
    for done, item in enumerate(items):
        pause = _SHORTEST_PAUSE if 0 < total <= 10 * (done - told) else _LONGEST_PAUSE
        if time.monotonic() - told_at >= pause or (done == 0 and total >= _MANY):
            logging.getLogger("trocar").info(
                f"{doing}: {done:,}" + f" of {total:,}" * (done < total)
            )
            told, told_at = done, time.monotonic()
        yield item
