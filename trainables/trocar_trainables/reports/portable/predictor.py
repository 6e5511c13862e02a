"""An exported report generator: extractor, captioner and vocabulary."""

import base64
import io
import json
import warnings
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageOps
from safetensors.torch import load_file
from torch import Tensor

from .captioner import Sizes
from .encoders import Encoder, PatchEncoder, cut_crops
from .generator import ARCHITECTURES, CaptionGenerator
from .vocabulary import Vocabulary

_MOST_PIXELS = 50_000_000
_BATCH = 256


class Predictor:
    """Rows hold `image` (a file's bytes in base64) and `boxes` (JSON: a list of inclusive
    [xmin, ymin, xmax, ymax], in pixels). A model that reads patches takes `image` alone, and one
    trained on precomputed features takes `features` (JSON: regions × features).
    Answers hold `caption` and `confidence`.
    """

    def __init__(self, directory: Path) -> None:
        recipe = json.loads((directory / "networks.json").read_text(encoding="utf-8"))
        self.device = "cpu"
        self.sizes = Sizes(**recipe["sizes"])
        self.crop_size: int = recipe.get("crop_size", 0)
        captioner = ARCHITECTURES[recipe["architecture"]](self.sizes)
        captioner.load_state_dict(load_file(directory / "captioner.safetensors"))
        vocabulary = Vocabulary(**recipe["vocabulary"])
        self.generator = CaptionGenerator(captioner, vocabulary, **recipe["generator"])
        self.encoder: Encoder | PatchEncoder | None = None
        if "patch_encoder" in recipe:
            self.encoder = PatchEncoder(**recipe["patch_encoder"])
        elif recipe["encoder"]:
            self.encoder = Encoder(**recipe["encoder"])
        if self.encoder is not None:
            self.encoder.load_state_dict(load_file(directory / "encoder.safetensors"))

    def move_to(self, device: str) -> None:
        self.device = device
        self.generator.captioner.to(device)
        if self.encoder is not None:
            self.encoder.to(device)

    def embed(self, frame: NDArray[np.uint8], boxes: Sequence[Sequence[float]] = ()) -> Tensor:
        """The features of the regions of a height × width × RGB frame."""
        assert self.encoder is not None
        if isinstance(self.encoder, PatchEncoder):
            return self.generator.pool(self.encoder.embed([frame])[0])
        crops = cut_crops(frame, boxes[: self.generator.max_regions], self.crop_size)
        return self.encoder.embed(torch.from_numpy(crops))

    def predict(self, rows: list[dict[str, Any]]) -> list[dict[str, Any]]:
        return [
            {"caption": caption, "confidence": confidence}
            for start in range(0, len(rows), _BATCH)
            for caption, confidence in self.generator.describe(
                [self._regions(row) for row in rows[start : start + _BATCH]]
            )
        ]

    def probe(self) -> list[float]:
        return probe(self.encoder, self.generator, self.crop_size)

    def _regions(self, row: dict[str, Any]) -> Tensor:
        if self.encoder is None:
            features = self._listed(row, "features", self.sizes.features)
            return torch.tensor(features, dtype=torch.float32, device=self.device)
        if isinstance(self.encoder, PatchEncoder):
            return self.embed(_decode(row, has_boxes=False))
        return self.embed(_decode(row, has_boxes=True), self._listed(row, "boxes", 4).tolist())

    def _listed(self, row: dict[str, Any], key: str, columns: int) -> NDArray[np.float64]:
        regions, kept = _matrix(row, key, columns), self.generator.max_regions
        if kept and len(regions) > kept:
            warnings.warn(
                f"This model reads only the first {kept} of a frame's `{key}`.", stacklevel=1
            )
        return regions


def probe(
    encoder: torch.nn.Module | None, generator: CaptionGenerator, crop_size: int
) -> list[float]:
    """The logits of a fixed caption for a fixed input, which passes through every weight."""
    if isinstance(encoder, PatchEncoder):
        frame = (np.arange(3 * 48 * 64) % 251).astype(np.uint8).reshape(48, 64, 3)
        regions = generator.pool(encoder.embed([frame], torch.float32)[0])
    elif isinstance(encoder, Encoder):
        ramp = torch.arange(6 * crop_size**2) % 251
        regions = encoder.embed(ramp.to(torch.uint8).view(2, 3, crop_size, crop_size))
    else:
        device = next(generator.captioner.parameters()).device
        regions = (
            torch.arange(2 * generator.captioner.sizes.features, device=device).sin().view(2, -1)
        )
    logits, _ = generator.follow([regions], [" ".join(generator.vocabulary.words[-2:])])
    return logits.flatten().tolist()


def _matrix(row: dict[str, Any], key: str, columns: int) -> NDArray[np.float64]:
    remedy = f"`{key}` must be a JSON string: a list of lists, each of {columns} finite numbers"
    try:
        matrix = np.array(json.loads(row[key]), dtype=np.float64)
    except (KeyError, TypeError, ValueError) as error:
        raise ValueError(remedy) from error
    if matrix.shape[1:] != (columns,) or not np.isfinite(matrix).all():
        raise ValueError(remedy)
    return matrix


def _decode(row: dict[str, Any], has_boxes: bool) -> NDArray[np.uint8]:
    try:
        content = io.BytesIO(base64.b64decode(row["image"]))
        image: Image.Image = Image.open(content, formats=("PNG", "JPEG", "BMP", "TIFF", "WEBP"))
        if image.width * image.height > _MOST_PIXELS:
            raise Image.DecompressionBombError(f"over {_MOST_PIXELS:,} pixels")
        if _is_turned(image):
            if has_boxes:
                raise ValueError("an EXIF tag turns it, so its boxes could lie either way")
            image = ImageOps.exif_transpose(image)
        if image.mode.startswith("I;16"):
            # As in training, levels that all fit in 12 bits are taken for a 12-bit camera's.
            levels = np.asarray(image)
            image = Image.fromarray((levels >> (4 if levels.max() < 4096 else 8)).astype(np.uint8))
        return np.array(image.convert("RGB"))
    except (KeyError, TypeError, ValueError, OSError, Image.DecompressionBombError) as error:
        raise ValueError(f"`image` must be a whole image file in base64 ({error})") from error


def _is_turned(image: Image.Image) -> bool:
    if image.format != "TIFF":  # Loading a TIFF drops its tag.
        image.load()
    with suppress(Exception):  # Viewers pass over damaged EXIF too.
        return image.getexif().get(ExifTags.Base.Orientation) in range(2, 9)
    return False
