"""Phrases that many messages share."""

import difflib
from collections.abc import Iterable


def counted(count: float, noun: str) -> str:
    """As in `1 frame` and `1,200 frames`."""
    plural = "" if count == 1 else "es" if noun.endswith("s") else "s"
    return f"{count:,.0f} {noun}{plural}"


def suggest(word: str, known: Iterable[str]) -> str:
    """The end of a message about an unknown word: the closest known one, or else all of them."""
    known = list(known)
    if close := difflib.get_close_matches(word, known, n=1):
        return f"did you mean {close[0]!r}?"
    return f"choose from {', '.join(known)}." if known else "there are none to choose from."
