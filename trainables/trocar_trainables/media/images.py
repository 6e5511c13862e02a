"""Reading frames as users save them."""

import hashlib
import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageFile, ImageOps

from trocar_trainables.errors import InputError
from trocar_trainables.media.folders import natural_order, walk

IMAGE_SUFFIXES = (".png", ".jpg", ".jpeg", ".bmp", ".tif", ".tiff", ".webp")
MOST_PIXELS = 50_000_000
MOST_BYTES = 500_000_000
"""Leaves room for `MOST_PIXELS` of uncompressed 16-bit RGBA."""
USUAL_BITS = 12
"""The depth assumed for a 16-bit file of unknown origin whose levels all fit in that many bits."""

_FORMATS = ("PNG", "JPEG", "BMP", "TIFF", "WEBP")
_TURNED = range(2, 9)
"""The EXIF orientations that turn or mirror a picture."""
_HAS_LOW_BYTES = "has_low_bytes"
"""Marks, in an image's `info`, a colour file with 16 bits to a value."""
_BLANK_RANGE = 2
"""Compression leaves this many levels of noise in a frame of one colour."""


def is_image(path: Path) -> bool:
    return path.suffix.lower() in IMAGE_SUFFIXES


def list_images(folder: Path, recursive: bool = False) -> list[Path]:
    """A folder's images, in natural order, without hidden files such as macOS's `._*`."""
    if recursive:
        return [folder / path for path in walk(folder) if is_image(path)]
    found = (path for path in folder.glob("[!.]*") if is_image(path) and not path.is_dir())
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


def open_image(path: Path, labelled: bool = False, low_bytes: bool = False) -> Image.Image:
    """Decode a whole image.

    Args:
        path: The file.
        labelled: Refuse an image that an EXIF tag turns, since its labels could lie either way.
        low_bytes: Of 16-bit colour, give the low bytes in place of the high ones.

    Raises:
        InputError: The file is missing, damaged or too large.
    """
    refuse_huge([path])
    try:
        with Image.open(path, formats=_FORMATS) as image:
            if image.width * image.height > MOST_PIXELS:
                raise Image.DecompressionBombError
            # Pillow turns a TIFF as it loads it, and drops the tag.
            turned = image.format == "TIFF" and _is_turned(image)
            if tiles := _low_byte_tiles(image):
                image.info[_HAS_LOW_BYTES] = True
                image.tile = tiles if low_bytes else image.tile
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


def read_frame(path: Path, bits: int = USUAL_BITS) -> NDArray[np.uint8]:
    """A frame that has labels, as height × width × RGB. See `to_8_bits` for `bits`."""
    return to_8_bits(read_levels(path), bits)


def read_upright(path: Path, bits: int = USUAL_BITS) -> NDArray[np.uint8]:
    """A picture as viewers show it, as height × width × RGB. See `to_8_bits` for `bits`."""
    return to_8_bits(read_levels(path, labelled=False), bits)


def read_levels(path: Path, labelled: bool = True) -> NDArray[Any]:
    """A picture as height × width × RGB, in the file's own 8 or 16 bits."""
    image = open_image(path, labelled)
    levels = _upright_rgb(image)
    if image.info.get(_HAS_LOW_BYTES):
        levels = levels.astype(np.uint16) << 8 | _upright_rgb(open_image(path, low_bytes=True))
    return levels


def to_8_bits(levels: NDArray[Any], bits: int) -> NDArray[np.uint8]:
    """Scale 16-bit levels of which the camera filled the lowest `bits`. 8-bit levels stay.

    A picture that is too bright for `bits` is taken to fill all 16.
    """
    if levels.dtype == np.uint8:
        return levels
    used = bits if int(levels.max()) < 2**bits else 16
    return np.asarray(levels >> (used - 8), np.uint8)


def bits_needed(brightest: int) -> int:
    """The depth of the simplest camera that can give this level."""
    return next(bits for bits in (8, 10, 12, 14, 16) if brightest < 2**bits)


def _upright_rgb(image: Image.Image) -> NDArray[Any]:
    with suppress(Exception):
        ImageOps.exif_transpose(image, in_place=True)
    if image.mode.startswith("I;16"):
        # Pillow's own conversion clips at 255, which would turn the frame white.
        return np.dstack([np.asarray(image).astype(np.uint16)] * 3)
    return np.array(image.convert("RGB"))


def _low_byte_tiles(image: ImageFile.ImageFile) -> list[Any]:
    """Decoder settings that give the low bytes of 16-bit colour; empty for any other image.

    Pillow keeps only the high byte of each colour value. Told that the byte order is the other
    one, it keeps the low byte.
    """
    tiles = []
    for tile in image.tile:
        mode, *rest = tile.args if isinstance(tile.args, tuple) else (tile.args,)
        if re.fullmatch("RGB[AX]?;16[BLN]", str(mode)):
            swapped = str(mode)[:-1] + ("L" if str(mode).endswith("B") else "B")
            tiles.append(tile._replace(args=(swapped, *rest) if rest else swapped))
    return tiles


def is_blank(frame: NDArray[np.uint8]) -> bool:
    """Whether a frame is all of one colour."""
    return all(np.ptp(frame[..., channel]) <= _BLANK_RANGE for channel in range(3))


def hash_pixels(pixels: NDArray[np.uint8]) -> str:
    """A short hash that is the same for one picture in any lossless format."""
    return hashlib.sha256(pixels.tobytes()).hexdigest()[:20]
