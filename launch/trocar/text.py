"""Scores, times and users' values as safe text, for the terminal, MLflow and reports."""

import json
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any
from urllib.parse import unquote

_LATEX = {
    **{character: "\\" + character for character in "&%$#_{}"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",
    "]": "{]}",
    "±": r"$\pm$",
}

_SECRET = re.compile(
    r"(pass|pwd|secret|token|(?<!ssl)(?<!ssl_)key|sig|cred|jwt|bearer|auth(?!entication))"
    r"(?!\w*(file|path)=)[\w.-]*=",
    re.IGNORECASE,
)
"""The name of a query's parameter that holds a secret, and not only the path of one."""


def number(value: float) -> str:
    return f"{value:.4f}" if 0.001 <= abs(value) < 1000 or not value else f"{value:.4g}"


def duration(seconds: float) -> str:
    minutes, seconds = divmod(round(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    if hours:
        return f"{hours} h {minutes} min"
    return f"{minutes} min {seconds} s" if minutes else f"{seconds} s"


def flatten(value: Any, name: str = "") -> Iterator[tuple[str, Any]]:
    """Nested values under dotted keys. A component's name goes under `loss`, not `loss.name`."""
    if not isinstance(value, dict) or not value:
        yield name, value
        return
    for key, member in value.items():
        yield from flatten(member, name if key == "name" and name else f"{name}.{key}".lstrip("."))


def as_text(value: Any) -> str:
    """Text as it is and anything else as JSON, cut to the 6,000 characters that MLflow takes."""
    return (value if isinstance(value, str) else json.dumps(value, ensure_ascii=False))[:6000]


def brief(value: Any) -> str:
    """As `as_text`, with a float rounded to three digits."""
    return f"{value:.3g}" if isinstance(value, float) else as_text(value)


def breach_text(broken: Sequence[str]) -> str:
    """What follows a score that cannot win, as in `, breaks the limit on latency_ms`."""
    return f", breaks the limit on {' and '.join(broken)}" if broken else ""


def markdown_text(text: str) -> str:
    # An underscore inside a word means nothing to Markdown, and names are full of them.
    return re.sub(r"[\\`*\[\]<>|&#~$]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", " ".join(text.split()))


def markdown_table(columns: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [[markdown_text(cell) for cell in row] for row in (columns, *rows)]
    lines.insert(1, ["---"] * len(columns))
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def latex_table(columns: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """A `tabular` for the booktabs package."""
    header, *body = (
        " & ".join(" ".join(cell.split()).translate(str.maketrans(_LATEX)) for cell in row) + r" \\"
        for row in (columns, *rows)
    )
    opening = rf"\begin{{tabular}}{{{'l' * len(columns)}}}"
    return "\n".join(
        [opening, r"\toprule", header, r"\midrule", *body, r"\bottomrule", r"\end{tabular}"]
    )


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
        if len(value) >= 6 and name.endswith(("TOKEN", "PASSWORD", "SECRET", "_KEY", "_KEY_ID")):
            text = text.replace(value, f"${name}")
    return redact(text)
