"""Phrases that many messages share."""

import difflib
from collections.abc import Collection, Iterable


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
