"""Escaping users' text for Markdown and LaTeX, and tables in both."""

import re
from collections.abc import Iterable, Sequence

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
