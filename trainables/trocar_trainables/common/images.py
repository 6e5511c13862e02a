"""Reading frames as users save them."""

import hashlib
import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageOps

from trocar_trainables.errors import InputError

IMAGE_SUFFIXES = (".png", ".jpg", ".jpeg", ".bmp", ".tif", ".tiff", ".webp")
MOST_PIXELS = 50_000_000
MOST_BYTES = 500_000_000
"""Leaves room for `MOST_PIXELS` of uncompressed 16-bit RGBA."""

_FORMATS = ("PNG", "JPEG", "BMP", "TIFF", "WEBP")
_TURNED = range(2, 9)
_BLANK_RANGE = 2
"""Compression leaves this many levels of noise in a frame of one colour."""


def natural_order(path: Path | str) -> list[str | int]:
    """A sort key that puts frame 9 before frame 10."""
    return [int(part) if i % 2 else part for i, part in enumerate(re.split(r"(\d+)", str(path)))]


def list_images(folder: Path, pattern: str = "*") -> list[Path]:
    """The images that match, in natural order, without hidden files such as macOS's `._*`."""
    found = (
        path
        for path in folder.glob(pattern)
        if path.suffix.lower() in IMAGE_SUFFIXES
        and not path.is_dir()
        and not any(part.startswith(".") for part in path.relative_to(folder).parts)
    )
    return sorted(found, key=natural_order)


def refuse_huge(paths: Iterable[Path]) -> None:
    """Name every file that is too large to be an image. Call this before reading or hashing."""
    problems = []
    for path in paths:
        with suppress(OSError):  # Whoever opens the file reports that it is missing.
            if path.stat().st_size > MOST_BYTES:
                problems.append(
                    f"{path}: over {MOST_BYTES // 10**6} MB, too large for one frame or mask. "
                    "Replace it with a single image."
                )
    if problems:
        raise InputError(*problems)


def open_image(path: Path, labelled: bool = False) -> Image.Image:
    """Decode a whole image, or say what is wrong with it."""
    refuse_huge([path])
    try:
        with Image.open(path, formats=_FORMATS) as image:
            if image.width * image.height > MOST_PIXELS:
                raise Image.DecompressionBombError
            # Pillow turns a TIFF as it loads it, and drops the tag.
            turned = image.format == "TIFF" and _is_turned(image)
            image.load()
    except FileNotFoundError:
        raise InputError(f"{path}: no such file. Restore it, or correct its name.") from None
    except Image.DecompressionBombError:
        raise InputError(f"{path}: over {MOST_PIXELS:,} pixels. Scale it down.") from None
    except (OSError, SyntaxError, ValueError) as error:
        raise InputError(f"{path}: not a whole image ({error}). Export it again.") from None
    if labelled and (turned or _is_turned(image)):
        raise InputError(
            f"{path}: an EXIF tag turns or mirrors it. Only some labelling tools obey that, so its "
            "labels could lie either way. Save it without the tag, the same way up as its labels."
        )
    return image


def _is_turned(image: Image.Image) -> bool:
    # Pillow raises errors of many kinds on damaged EXIF, which viewers pass over.
    with suppress(Exception):
        return image.getexif().get(ExifTags.Base.Orientation) in _TURNED
    return False


def read_frame(path: Path) -> NDArray[np.uint8]:
    """A frame that has labels, as height × width × RGB."""
    return _to_rgb(open_image(path, labelled=True))


def read_upright(path: Path) -> NDArray[np.uint8]:
    """A picture as viewers show it, as height × width × RGB."""
    image = open_image(path)
    with suppress(Exception):
        ImageOps.exif_transpose(image, in_place=True)
    return _to_rgb(image)


def _to_rgb(image: Image.Image) -> NDArray[np.uint8]:
    if image.mode.startswith("I;16"):
        # Pillow's own conversion clips at 255, which would turn the frame white.
        image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    return np.array(image.convert("RGB"))


def is_blank(frame: NDArray[np.uint8]) -> bool:
    return all(np.ptp(frame[..., channel]) <= _BLANK_RANGE for channel in range(3))


def hash_pixels(pixels: NDArray[np.uint8]) -> str:
    """The same for one picture in any lossless format."""
    return hashlib.sha256(pixels.tobytes()).hexdigest()[:20]
