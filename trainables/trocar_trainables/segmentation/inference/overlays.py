"""Drawing labels over frames, with a legend."""

import colorsys
import functools
from collections.abc import Sequence
from pathlib import Path

import matplotlib
import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageColor, ImageDraw, ImageFont

from trocar_trainables.segmentation.data.listing import IGNORED, SemanticClass

LINE = 20
"""The height of a line of text, in pixels."""

# Far apart from each other, and first those that stand out against red tissue.
_COLORS = (
    "#404040 #00c8ff #ffe100 #ff28c8 #28e650 #3250ff #ffffff #ff8c00 #9632dc #009688 "
    "#b4ff96 #ffb4c8 #826400 #e61e1e #96b4ff #005a1e #6e0046 #c8c87d #001e78 #a0a0a0"
)


def class_colors(classes: Sequence[SemanticClass]) -> list[str]:
    """The user's colours where there are any; past twenty classes, hues a golden angle apart."""
    colors = _COLORS.split()
    for number in range(len(colors), len(classes)):
        channels = colorsys.hsv_to_rgb(number * 0.382 % 1, 0.7, 0.6 + 0.2 * (number % 3))
        colors.append("#" + bytes(int(255 * channel) for channel in channels).hex())
    return [each.color or color for each, color in zip(classes, colors, strict=False)]


@functools.cache
def font() -> ImageFont.FreeTypeFont:
    # Pillow's own font lacks accented and Greek letters.
    return ImageFont.truetype(Path(matplotlib.get_data_path(), "fonts/ttf/DejaVuSans.ttf"), 13)


def overlay(frame: Image.Image, labels: NDArray[np.uint8], colors: Sequence[str]) -> Image.Image:
    """Tint each pixel with its class's colour. Ignored pixels keep their own."""
    tint = Image.fromarray(labels)
    tint.putpalette([channel for color in colors for channel in ImageColor.getrgb(color)])
    strength = Image.fromarray(np.where(labels == IGNORED, 0, 128).astype(np.uint8))
    return Image.composite(tint.convert("RGB"), frame, strength)


def legend(names: Sequence[str], colors: Sequence[str], width: int) -> Image.Image:
    """A strip at least `width` wide."""
    lengths = [int(font().getlength(name)) + LINE + 12 for name in names]
    width = max(width, *lengths)
    places, x, y = [], 0, 0
    for length in lengths:
        if x + length > width:
            x, y = 0, y + LINE
        places.append((x, y))
        x += length
    strip = Image.new("RGB", (width, y + LINE + 4), "white")
    draw = ImageDraw.Draw(strip)
    for (x, y), name, color in zip(places, names, colors, strict=True):
        draw.rectangle((x + 4, y + 5, x + 17, y + 18), fill=color, outline="black")
        draw.text((x + LINE + 2, y + 4), name, "black", font())
    return strip


def stack(pictures: Sequence[Image.Image]) -> Image.Image:
    size = (max(each.width for each in pictures), sum(each.height for each in pictures))
    sheet = Image.new("RGB", size, "white")
    top = 0
    for picture in pictures:
        sheet.paste(picture, (0, top))
        top += picture.height
    return sheet
