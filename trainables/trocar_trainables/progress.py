"""Telling how far a long loop is. The terminal shows it, and a worker passes it to its driver."""

import logging
import time
from collections.abc import Callable, Iterable, Iterator, Sized
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TypeVar

Item = TypeVar("Item")

LOGGER = "trocar.progress"
_MANY = 2000
_SHORTEST_PAUSE, _LONGEST_PAUSE = 2, 10
"""The seconds between two messages."""
_listener = ContextVar[Callable[[str], object]]("listener", default=logging.getLogger(LOGGER).info)


@contextmanager
def telling(listener: Callable[[str], object]) -> Iterator[None]:
    """In this block, this thread's messages go to `listener`. An empty one ends a loop."""
    before = _listener.set(listener)
    try:
        yield
    finally:
        _listener.reset(before)


@contextmanager
def meter(doing: str, total: int = 0) -> Iterator[Callable[[int], None]]:
    """Yields a function to call with how many are done. It tells that at each tenth or so."""
    told, told_at, has_told = 0, time.monotonic(), False

    def show(done: int) -> None:
        nonlocal told, told_at, has_told
        is_news = not has_told or 0 < total <= 10 * (done - told)
        pause = _SHORTEST_PAUSE if is_news else _LONGEST_PAUSE
        if time.monotonic() - told_at >= pause or (not has_told and total >= _MANY):
            _listener.get()(f"{doing}: {done:,}" + f" of {total:,}" * (done < total))
            told, told_at, has_told = done, time.monotonic(), True

    try:
        yield show
    finally:
        if has_told:
            _listener.get()("")


def progress(items: Iterable[Item], doing: str, total: int = 0) -> Iterator[Item]:
    """Yield the items, and tell how many are done. A quick loop tells nothing.

    Args:
        items: What the caller works through.
        doing: Starts each message, as in "Checking frames".
        total: How many items are expected, if they have no length. 0 means unknown.
    """
    with meter(doing, len(items) if isinstance(items, Sized) else total) as show:
        for done, item in enumerate(items):
            show(done)
            yield item
