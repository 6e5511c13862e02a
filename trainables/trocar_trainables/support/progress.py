"""Progress messages for long loops."""

import logging
import time
from collections.abc import Iterable, Iterator, Sized
from typing import TypeVar

Item = TypeVar("Item")

_MANY = 2000
_SHORTEST_PAUSE, _LONGEST_PAUSE = 2, 30
"""The seconds between two messages."""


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
