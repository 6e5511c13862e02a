"""Drawing labels over frames, with a legend."""

import colorsys
import functools
import re
from collections.abc import Sequence
from pathlib import Path

import matplotlib
import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageColor, ImageDraw, ImageFont

from trocar_trainables.segmentation.data.listing import IGNORED, SemanticClass, is_background

_LINE = 20
"""The height of a line of text, in pixels."""

UNTINTED = "#404040"
"""The background's colour. Overlays leave its pixels as they are."""

# Far apart from each other, and first those that stand out against red tissue.
_COLORS = (
    "#00c8ff #ffe100 #ff28c8 #28e650 #3250ff #ffffff #ff8c00 #9632dc #009688 "
    "#b4ff96 #ffb4c8 #826400 #e61e1e #96b4ff #005a1e #6e0046 #c8c87d #001e78 #a0a0a0"
)


def class_colors(classes: Sequence[SemanticClass]) -> list[str]:
    """A colour for each class: the user's own, unless it is a dark grey, which would only dim.

    The background is the class that is named so, or else the first if it has no colour.
    """
    own = ["" if re.fullmatch(r"#([0-7].)\1\1", each.color) else each.color for each in classes]
    named = [label for label, each in enumerate(classes) if is_background(each.name)]
    background = named[0] if named else None if own[0] else 0
    colors = _COLORS.split()
    colors.insert(background or 0, UNTINTED)
    # Past the list, hues are a golden angle apart.
    for number in range(len(colors), len(classes)):
        channels = colorsys.hsv_to_rgb(number * 0.382 % 1, 0.7, 0.6 + 0.2 * (number % 3))
        colors.append("#" + bytes(int(255 * channel) for channel in channels).hex())
    return [
        UNTINTED if label == background else each or colors[label] for label, each in enumerate(own)
    ]


@functools.cache
def _font() -> ImageFont.FreeTypeFont:
    # Pillow's own font lacks accented and Greek letters.
    return ImageFont.truetype(Path(matplotlib.get_data_path(), "fonts/ttf/DejaVuSans.ttf"), 13)


def overlay(frame: Image.Image, labels: NDArray[np.uint8], colors: Sequence[str]) -> Image.Image:
    """Tint each pixel with its class's colour. The background and ignored pixels keep their own."""
    tint = Image.fromarray(labels)
    tint.putpalette([channel for color in colors for channel in ImageColor.getrgb(color)])
    strengths = np.zeros(IGNORED + 1, np.uint8)
    strengths[: len(colors)] = [0 if color == UNTINTED else 128 for color in colors]
    strength = Image.fromarray(strengths.take(labels))
    return Image.composite(tint.convert("RGB"), frame, strength)


def legend(names: Sequence[str], colors: Sequence[str], width: int) -> Image.Image:
    """A strip of the classes' colours and names, at least `width` wide."""
    lengths = [int(_font().getlength(name)) + _LINE + 12 for name in names]
    width = max(width, *lengths)
    places, x, y = [], 0, 0
    for length in lengths:
        if x + length > width:
            x, y = 0, y + _LINE
        places.append((x, y))
        x += length
    strip = Image.new("RGB", (width, y + _LINE + 4), "white")
    draw = ImageDraw.Draw(strip)
    for (x, y), name, color in zip(places, names, colors, strict=True):
        draw.rectangle(
            (x + 4, y + 5, x + 17, y + 18), None if color == UNTINTED else color, "black"
        )
        if color == UNTINTED:
            draw.line((x + 4, y + 18, x + 17, y + 5), "black")
        draw.text((x + _LINE + 2, y + 4), name, "black", _font())
    return strip


def caption(text: str, width: int, margin: int = 0) -> Image.Image:
    """One line. If it is too long it loses its start, which frames of one video share anyway."""
    line = Image.new("RGB", (width, _LINE + 2 * margin), "white")
    start = min(2 + margin, width - _font().getlength(text))
    ImageDraw.Draw(line).text((start, 3 + margin), text, "black", _font())
    return line


def side_by_side(pictures: Sequence[Image.Image], gap: int) -> Image.Image:
    """Pictures of one width, in a row."""
    step = pictures[0].width + gap
    size = (step * len(pictures) - gap, max(each.height for each in pictures))
    sheet = Image.new("RGB", size, "white")
    for column, picture in enumerate(pictures):
        sheet.paste(picture, (column * step, 0))
    return sheet


def stack(pictures: Sequence[Image.Image]) -> Image.Image:
    """The pictures one below the other."""
    size = (max(each.width for each in pictures), sum(each.height for each in pictures))
    sheet = Image.new("RGB", size, "white")
    top = 0
    for picture in pictures:
        sheet.paste(picture, (0, top))
        top += picture.height
    return sheet
