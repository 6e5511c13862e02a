"""What a pipeline's `illustrate` wrote, as plain tables and pictures for the report.

docs/extending.md describes its files. The report's other charts are drawn in the same style.
"""

import base64
import csv
import io
import json
import mimetypes
import re
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import wraps
from itertools import islice
from pathlib import Path
from typing import Any, ParamSpec

import matplotlib
import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, NullFormatter

from trocar_trainables.pipeline import Table

_MOST_ROWS = 100
_ROW_INCHES = 0.26

P = ParamSpec("P")

ACCENT, STRONG, FAINT, BAD = "#0b7a75", "#3d5a80", "#b4bcc6", "#c8553d"
_STYLE: Any = {
    # Users' names are not TeX, and the browser has fonts for scripts that matplotlib lacks.
    "text.parse_math": False,
    "svg.fonttype": "none",
    "font.size": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
    "figure.constrained_layout.use": True,
}


@dataclass(frozen=True)
class Picture:
    title: str
    content: bytes
    media_type: str | None

    @property
    def uri(self) -> str:
        """The picture as a data URI, for a page that needs no other file."""
        return f"data:{self.media_type or ''};base64,{base64.b64encode(self.content).decode()}"


@dataclass(frozen=True)
class PictureTable(Table):
    """A table in which a row may begin with a picture, and may be marked as a mistake."""

    pictures: Sequence[Picture | None] = ()
    """Empty, or one for each row."""
    mistakes: frozenset[int] = frozenset()
    """Row numbers, counted from 0."""


Illustration = Picture | PictureTable


def read_illustrations(folder: Path) -> list[Illustration]:
    """Raises `FileNotFoundError` if the folder is removed meanwhile. A missing one has none."""
    files = {path.name: path for path in sorted(folder.glob("[!.]*.*")) if path.is_file()}
    found: list[Illustration] = []
    if "details.json" in files:
        found += _classes(json.loads(files["details.json"].read_bytes()))
    if "captions.json" in files and (entries := json.loads(files["captions.json"].read_bytes())):
        found.append(_captions(entries, files))
    found += (_table(path) for path in files.values() if path.suffix == ".csv")
    found += (_picture(path) for path in files.values() if path.suffix in (".png", ".svg"))
    return found


def _title(path: Path) -> str:
    return path.stem.replace("_", " ")


def _picture(path: Path) -> Picture:
    return Picture(_title(path), path.read_bytes(), mimetypes.guess_type(path)[0])


def _table(path: Path) -> PictureTable:
    with path.open(encoding="utf-8-sig", errors="replace", newline="") as file:
        columns, *rows = list(islice(csv.reader(file), _MOST_ROWS + 2)) or [[]]
    cut = f" (the first {_MOST_ROWS} rows)" if len(rows) > _MOST_ROWS else ""
    return PictureTable(_title(path) + cut, columns, rows[:_MOST_ROWS])


def _captions(entries: list[dict[str, Any]], files: Mapping[str, Path]) -> PictureTable:
    columns = [key for key in entries[0] if key != "picture"]
    wrong = frozenset(
        row
        for row, entry in enumerate(entries)
        if _words(entry["prediction"]) != _words(entry["reference"])
    )
    pictures = [files.get(entry.get("picture", "")) for entry in entries]
    return PictureTable(
        f"Sample captions: {len(wrong)} of {len(entries)} differ from their reference",
        columns,
        [[entry.get(key, "") for key in columns] for entry in entries],
        [_picture(path) if path else None for path in pictures] if any(pictures) else (),
        wrong,
    )


def _words(caption: str) -> list[str]:
    return re.findall(r"\w+", caption.lower())


def chart(title: str) -> Callable[[Callable[P, Figure]], Callable[P, Picture]]:
    """Decorate a function that draws a figure, so that it draws in the style and returns SVG."""

    def decorate(draw: Callable[P, Figure]) -> Callable[P, Picture]:
        @wraps(draw)
        def as_picture(*args: P.args, **kwargs: P.kwargs) -> Picture:
            image = io.BytesIO()
            with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
                warnings.filterwarnings("ignore", "Glyph")
                draw(*args, **kwargs).savefig(image, format="svg", metadata={"Date": None})
            return Picture(title, image.getvalue(), "image/svg+xml")

        return as_picture

    return decorate


def label(text: str, most: int = 40) -> str:
    """A user's text, cut to `most` characters, without the control codes that SVG forbids."""
    return re.sub(r"[\x00-\x1f]", " ", text if len(text) <= most else f"{text[: most - 1]}…")


def _classes(details: dict[str, Any]) -> Iterator[Illustration]:
    """`details` holds `classes`, `frequency`, `iou` and `confusion`, each a list by class."""
    names, counts = details["classes"], np.array(details["confusion"], float)
    shares = counts / counts.sum(axis=1, keepdims=True).clip(min=1)
    yield _iou_beside_frequency(names, details["frequency"], details["iou"])
    yield _confusion(names, shares)
    rows = []
    for index, (name, frequency, iou) in enumerate(
        zip(names, details["frequency"], details["iou"], strict=True)
    ):
        errors = np.where(np.arange(len(names)) == index, 0, shares[index])
        worst = f"{names[errors.argmax()]} ({errors.max():.0%})" if errors.max() >= 0.005 else ""
        rows.append([name, "" if iou is None else float(iou), f"{100 * frequency:.3g}%", worst])
    columns = ["class", "IoU", "share of training pixels", "most often taken for"]
    yield PictureTable("Scores by class", columns, rows)


@chart("IoU and frequency of each class")
def _iou_beside_frequency(
    names: list[str], frequency: list[float], iou: list[float | None]
) -> Figure:
    """A row for each class, the commonest first, so that no name overprints another."""
    order = np.argsort(-np.array(frequency), kind="stable")
    rows = np.arange(len(names))
    figure = Figure((7.2, 1 + _ROW_INCHES * max(len(names), 6)))
    scores, shares = figure.subplots(1, 2, sharey=True, width_ratios=(3, 2))
    bars = scores.barh(rows, [iou[index] or 0 for index in order], color=ACCENT)
    texts = ["not labelled" if iou[index] is None else f"{iou[index]:.2f}" for index in order]
    scores.bar_label(bars, texts, padding=3, size=9)
    scores.set(xlabel="IoU", xlim=(0, 1.15), xticks=[0, 0.5, 1], ylim=(len(names) - 0.4, -0.6))
    scores.set_yticks(rows, [label(names[index], 36) for index in order])
    shares.barh(rows, [frequency[index] for index in order], color=FAINT, log=True)
    shares.set_xlabel("share of training pixels")
    shares.tick_params(left=False)
    shares.xaxis.set_major_formatter(FuncFormatter(lambda share, _: f"{100 * share:g}%"))
    shares.xaxis.set_minor_formatter(NullFormatter())
    return figure


@chart("Confusion, in % of each true class")
def _confusion(names: list[str], shares: np.ndarray) -> Figure:
    """The figure grows with the number of classes, so that its text keeps its size."""
    texts, centres = [label(name, 36) for name in names], np.arange(len(names)) + 0.5
    side = 0.8 + 0.065 * max(map(len, texts)) + max(1.15 * _ROW_INCHES * len(names), 2.6)
    figure = Figure((side, side - 0.4))
    axes = figure.add_subplot(xlabel="predicted", ylabel="true")
    axes.pcolormesh(shares, cmap="GnBu", vmin=0, vmax=1)
    axes.set_xticks(centres, texts, rotation=45, ha="right", rotation_mode="anchor", size=9)
    axes.set_yticks(centres, texts, size=9)
    axes.invert_yaxis()
    for row, column in np.argwhere(shares >= 0.01):
        share = shares[row, column]
        style = {"ha": "center", "va": "center", "color": "white" if share > 0.6 else "black"}
        axes.text(centres[column], centres[row], f"{100 * share:.0f}", style, size=9)
    return figure
