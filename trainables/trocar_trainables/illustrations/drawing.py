"""The style that all charts share, and saving a chart as SVG."""

import io
import re
import warnings
from collections.abc import Callable
from functools import wraps
from typing import Any, ParamSpec

import matplotlib
from matplotlib.figure import Figure

from trocar_trainables.illustrations.items import Picture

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


def chart(title: str) -> Callable[[Callable[P, Figure]], Callable[P, Picture]]:
    """Decorate a function that draws a figure, so that it draws in the style and returns SVG."""

    def decorate(draw: Callable[P, Figure]) -> Callable[P, Picture]:
        @wraps(draw)
        def as_picture(*args: P.args, **kwargs: P.kwargs) -> Picture:
            image = io.BytesIO()
            with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
                warnings.filterwarnings("ignore", "Glyph")
                draw(*args, **kwargs).savefig(image, format="svg", metadata={"Date": None})
            return Picture(title, image.getvalue(), ".svg")

        return as_picture

    return decorate


def label(text: str, most: int = 40) -> str:
    """A user's text, cut to `most` characters, without the control codes that SVG forbids."""
    return re.sub(r"[\x00-\x1f]", " ", text if len(text) <= most else f"{text[: most - 1]}…")
