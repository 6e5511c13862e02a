"""Making text safe to show: without control codes, and without credentials."""

import re


def plain(text: str) -> str:
    """Text with its control codes written as escapes, apart from tabs and line breaks."""
    return re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", lambda found: ascii(found[0])[1:-1], text)


def redact(text: str) -> str:
    """Text without the user name and password of any URI in it."""
    return re.sub(r"(?<=://)[^/\s]*@", "", text)
