"""Making text safe to show: without control codes, and without credentials."""

import os
import re
from urllib.parse import unquote

_SECRET = re.compile(
    r"(pass|pwd|secret|token|(?<!ssl)(?<!ssl_)key|sig|cred|jwt|bearer|auth(?!entication))"
    r"(?!\w*(file|path)=)[\w.-]*=",
    re.IGNORECASE,
)
"""The name of a query's parameter that holds a secret, and not only the path of one."""


def plain(text: str) -> str:
    """Text with its control codes written as escapes, apart from tabs and line breaks."""
    return re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", lambda found: ascii(found[0])[1:-1], text)


def redact(text: str) -> str:
    """Text without the credentials of any URI in it: before its host, or in its query."""

    def hide(parameter: re.Match[str]) -> str:
        # The value is searched too, as it may be a whole connection string.
        return f"{parameter[1]}=***" if _SECRET.search(unquote(parameter[0])) else parameter[0]

    # No scheme is asked for, since HTTP clients quote a request from its path on.
    text = re.sub(r"(?<=[?&;])([\w.%-]+)=[^&\s]*", hide, text)
    # A database's password may hold a slash, which a port's digits tell from the path's.
    return re.sub(r"(?<=://)([^/\s]*|[^/\s:\[]+:(?!\d+[/?])[^\s@]*)@", "", text)


def redact_uri(uri: str) -> str:
    """As `redact`, for one whole URI, whose secrets may hold spaces."""
    return redact(uri.replace(" ", "\0")).replace("\0", " ")


def without_secrets(text: str) -> str:
    """Text without the credentials in its URIs, or those that the environment holds."""
    for name, value in list(os.environ.items()):
        # Hiding a shorter value would garble ordinary words and numbers.
        if len(value) >= 6 and name.endswith(("TOKEN", "PASSWORD", "SECRET", "_KEY")):
            text = text.replace(value, f"${name}")
    return redact(text)
