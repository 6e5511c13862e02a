"""Reading frames as users save them."""

import re
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from trocar_trainables.errors import InputError

IMAGE_SUFFIXES = (".png", ".jpg", ".jpeg", ".bmp", ".tif", ".tiff", ".webp")
MOST_PIXELS = 50_000_000

_FORMATS = ("PNG", "JPEG", "BMP", "TIFF", "WEBP")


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


def open_image(path: Path) -> Image.Image:
    """Decode a whole image, or say what is wrong with it."""
    try:
        with Image.open(path, formats=_FORMATS) as image:
            if image.width * image.height > MOST_PIXELS:
                raise Image.DecompressionBombError
            image.load()
    except FileNotFoundError:
        raise InputError(f"{path}: no such file. Restore it, or correct its name.") from None
    except Image.DecompressionBombError:
        raise InputError(f"{path}: over {MOST_PIXELS:,} pixels. Scale it down.") from None
    except (OSError, SyntaxError, ValueError) as error:
        raise InputError(f"{path}: not a whole image ({error}). Export it again.") from None
    return image


def read_frame(path: Path) -> NDArray[np.uint8]:
    """A frame as height × width × RGB, whether it is stored as grey, palette, RGBA or 16-bit."""
    image = open_image(path)
    if image.mode.startswith("I;16"):
        # Pillow's own conversion clips at 255, which would turn the frame white.
        image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    return np.array(image.convert("RGB"))
