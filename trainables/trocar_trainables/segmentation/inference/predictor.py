"""Runs an exported segmentation model. Each export holds a copy, so this never imports trocar."""

import base64
import importlib
import io
import json
import re
import sys
import types
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from PIL import Image, ImageFile, ImageOps
from torch import Tensor

DESCRIPTION = "segmentation.json"
"""Lists the `classes` (id, name, color) and the `networks` (folder, loader, size).

If the model was trained on 16-bit frames, `frame_bits` says how many of the bits those used.
"""

_FORMATS = ("PNG", "JPEG", "BMP", "TIFF", "WEBP")
_MOST_PIXELS = 50_000_000


def scale_frame(frame: NDArray[np.uint8], size: Sequence[int]) -> NDArray[np.uint8]:
    return np.array(Image.fromarray(frame).resize((size[0], size[1]), Image.Resampling.BILINEAR))


def scale_logits(logits: Tensor, shape: Sequence[int]) -> Tensor:
    """Bring one frame's classes × h × w to another height and width."""
    if tuple(logits.shape[1:]) == tuple(shape):
        return logits
    scaled: Tensor = F.interpolate(logits[None], tuple(shape), mode="bilinear")
    return scaled[0]


def likeliest(scores: Tensor) -> Tensor:
    """The best class of each pixel. Across planes, `argmax` is ten times slower on a CPU."""
    return scores.max(dim=-3).indices


def color_card(size: Sequence[int]) -> NDArray[np.uint8]:
    """A fixed frame of coloured ramps."""
    rows, columns, channels = np.indices((size[1], size[0], 3))
    card: NDArray[np.uint8] = (rows * (1 + channels) + columns * (3 - channels)).astype(np.uint8)
    return card


def probe_network(network: Callable[[Tensor], Tensor], size: Sequence[int]) -> list[float]:
    """Every class's logit at a few places of the colour card."""
    with torch.no_grad():
        logits = network(torch.from_numpy(color_card(size))[None])
    return logits[..., :: size[1] // 3 + 1, :: size[0] // 3 + 1].flatten().tolist()


def encode_png(pixels: NDArray[Any]) -> str:
    buffer = io.BytesIO()
    Image.fromarray(pixels).save(buffer, "PNG")
    return base64.b64encode(buffer.getvalue()).decode()


def _decode(text: str, bits: int) -> NDArray[np.uint8]:
    try:
        content = base64.b64decode(text)
        image, low = (Image.open(io.BytesIO(content), formats=_FORMATS) for _ in range(2))
        if image.width * image.height > _MOST_PIXELS:
            raise ValueError(f"over {_MOST_PIXELS:,} pixels")
        low.tile, levels = _low_byte_tiles(low), _upright_rgb(image)
        if low.tile:
            levels = levels.astype(np.uint16) << 8 | _upright_rgb(low)
        if levels.dtype == np.uint8:
            return levels
        used = bits if int(levels.max()) < 2**bits else 16
        return np.asarray(levels >> (used - 8), np.uint8)
    except (OSError, SyntaxError, TypeError, ValueError, Image.DecompressionBombError) as error:
        raise ValueError(f"`image` must be a whole image file in base64 ({error}).") from error


def _upright_rgb(image: Image.Image) -> NDArray[Any]:
    image.load()
    with suppress(Exception):  # Viewers pass over damaged EXIF too.
        ImageOps.exif_transpose(image, in_place=True)
    if image.mode.startswith("I;16"):
        return np.dstack([np.asarray(image).astype(np.uint16)] * 3)
    return np.array(image.convert("RGB"))


def _low_byte_tiles(image: ImageFile.ImageFile) -> list[Any]:
    """Of 16-bit colour, Pillow keeps the high bytes. The other byte order gives the low ones."""
    tiles = []
    for tile in image.tile:
        mode, *rest = tile.args if isinstance(tile.args, tuple) else (tile.args,)
        if re.fullmatch("RGB[AX]?;16[BLN]", str(mode)):
            swapped = str(mode)[:-1] + ("L" if str(mode).endswith("B") else "B")
            tiles.append(tile._replace(args=(swapped, *rest) if rest else swapped))
    return tiles


def _load_network(folder: Path, loader: str) -> Any:
    """Import a network's modules under a name of their own, so that models load side by side."""
    package = types.ModuleType(f"trocar_network_{uuid.uuid4().hex}")
    package.__path__ = [str(folder.resolve())]
    sys.modules[package.__name__] = package
    # Compiled files would change the export, and they hold its absolute path.
    before, sys.dont_write_bytecode = sys.dont_write_bytecode, True
    try:
        module = importlib.import_module(f".{loader}", package.__name__)
        network = module.load_network(folder, package.__name__)
    finally:
        sys.dont_write_bytecode = before
    return network


class Predictor:
    """One network, or the mean of several networks' softmax outputs."""

    def __init__(self, directory: Path) -> None:
        description = json.loads((directory / DESCRIPTION).read_bytes())
        self.classes: list[dict[str, Any]] = description["classes"]
        self.frame_bits: int = description.get("frame_bits") or 12
        ids = [each["id"] for each in self.classes]
        self.ids = np.array(ids, np.uint8 if max(ids) < 256 else np.uint16)
        self.sizes: list[list[int]] = [each["size"] for each in description["networks"]]
        self.networks = [
            _load_network(directory / each["folder"], each["loader"])
            for each in description["networks"]
        ]
        self._device = "cpu"
        # Folds on one frozen backbone need its features only once.
        self._groups: list[list[int]] = []
        for member, network in enumerate(self.networks):
            alike = (each for each in self._groups if network.encodes_as(self.networks[each[0]]))
            if group := next(alike, None):
                network.network.backbone = self.networks[group[0]].network.backbone
                group.append(member)
            else:
                self._groups.append([member])

    def move_to(self, device: str) -> None:
        self.networks = [network.to(device) for network in self.networks]
        self._device = device

    @torch.no_grad()
    def segment(self, frame: NDArray[np.uint8]) -> Tensor:
        """Each pixel's position in `classes`, for a frame of height × width × RGB."""
        members = self._logits(frame)
        if len(self.networks) == 1:
            return likeliest(next(members))
        total = next(members).softmax(dim=0)
        for logits in members:
            total += logits.softmax(dim=0)
        return likeliest(total)

    def _logits(self, frame: NDArray[np.uint8]) -> Iterator[Tensor]:
        for group in self._groups:
            scaled = torch.from_numpy(scale_frame(frame, self.sizes[group[0]]))[None]
            features = self.networks[group[0]].encode(scaled.to(self._device))
            for member in group:
                # A user's head may change its inputs in place.
                own = [each.clone() for each in features] if group[1:] else features
                yield scale_logits(self.networks[member].decode(own)[0], frame.shape[:2])

    def predict(self, rows: list[dict[str, Any]]) -> list[dict[str, Any]]:
        """From `image`, a file in base64, to `mask`, a PNG of class ids in base64."""
        frames = (_decode(row["image"], self.frame_bits) for row in rows)
        labels = (self.segment(frame).cpu().numpy() for frame in frames)
        return [{"mask": encode_png(self.ids[each])} for each in labels]

    def probe(self) -> list[float]:
        return [value for each in map(probe_network, self.networks, self.sizes) for value in each]
