"""Augmentations, drawn for each frame and applied to a whole batch on the device.

The defaults are those of Pissas et al., section 2.5.
"""

from collections.abc import Sequence
from typing import Annotated

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from pydantic import Field
from torch import Tensor
from torchvision.transforms.v2.functional import gaussian_blur

from trocar_trainables.segmentation.data.listing import IGNORED
from trocar_trainables.settings import Fraction, Settings
from trocar_trainables.training.colors import (
    adjust_brightness,
    adjust_contrast,
    adjust_hue,
    adjust_saturation,
)

Factor = Annotated[float, Field(ge=1)]


class Augmentation(Settings):
    flip: Fraction = 0.5
    """The chance of a horizontal flip."""
    blur: Fraction = 0.05
    """The chance of a Gaussian blur with a kernel of 3, 5 or 7 pixels."""
    brightness: Factor = 1.5
    """Factors are drawn between 1/this and this, as for contrast and saturation; 1 is off."""
    contrast: Factor = 1.5
    saturation: Factor = 1.5
    hue: Annotated[float, Field(ge=0, le=0.5)] = 0.05
    """The largest shift, in turns of the colour wheel."""
    scale: Factor = 1.0
    """The frame is zoomed by a factor between 1/this and this, at a random place."""
    crop: Annotated[float, Field(gt=0, le=1)] = 1.0
    """A random window, with between this share and all of each side, is stretched to full size."""
    rotation: Annotated[float, Field(ge=0, le=180)] = 0.0
    """The largest turn, in degrees."""

    def beyond_flips(self) -> dict[str, float]:
        """The other augmentations that are on, each with the value that switches it off."""
        off = {"blur": 0, "brightness": 1, "contrast": 1, "saturation": 1, "hue": 0}
        off |= {"scale": 1, "crop": 1, "rotation": 0}
        return {name: off[name] for name, value in self if value != off.get(name, value)}


def augment(
    images: Tensor, labels: Tensor, settings: Augmentation, random: np.random.Generator
) -> tuple[Tensor, Tensor]:
    """Images are N × 3 × H × W in [0, 1]. Draws are made on the host, so nothing waits on them."""
    count = len(images)

    def per_frame(values: np.ndarray) -> Tensor:
        return torch.from_numpy(values).to(images.device, non_blocking=True).view(count, 1, 1, 1)

    flipped = per_frame(random.random(count) < settings.flip)
    images = torch.where(flipped, images.flip(-1), images)
    labels = torch.where(flipped[:, 0], labels.flip(-1), labels)
    if settings.scale > 1 or settings.crop < 1 or settings.rotation:
        images, labels = _warp(images, labels, _draw_windows(images.shape, settings, random))
    for frame in np.flatnonzero(random.random(count) < settings.blur).tolist():
        images[frame] = gaussian_blur(images[frame], [int(random.choice([3, 5, 7]))] * 2)
    jitters = [
        (adjust_brightness, 1 / settings.brightness, settings.brightness),
        (adjust_contrast, 1 / settings.contrast, settings.contrast),
        (adjust_saturation, 1 / settings.saturation, settings.saturation),
        (adjust_hue, -settings.hue, settings.hue),
    ]
    # A batch shares one random order, which leaves each frame's distribution as it was.
    for position in random.permutation(len(jitters)):
        adjust, low, high = jitters[position]
        if low < high:
            images = adjust(images, per_frame(random.uniform(low, high, count).astype(np.float32)))
    return images, labels


def _draw_windows(
    shape: Sequence[int], settings: Augmentation, random: np.random.Generator
) -> NDArray[np.float32]:
    """For each frame, the 2 × 3 map from a place in the result to its place in the frame.

    Both run from −1 to 1. `shape` is the batch's.
    """
    count, _, height, width = shape
    scale, crop, rotation = settings.scale, settings.crop, settings.rotation
    sides = random.uniform(crop, 1, (count, 2)) * scale ** random.uniform(-1, 1, (count, 1))
    # A window that is smaller than the frame stays inside it, and a larger one contains it.
    centres = random.uniform(-1, 1, (count, 2)) * abs(1 - sides)
    angles = np.radians(random.uniform(-rotation, rotation, count))
    cos, sin, aspect = np.cos(angles), np.sin(angles), width / height
    turns = np.array([[cos, -sin / aspect], [sin * aspect, cos]]).transpose(2, 0, 1)
    return np.dstack([turns * sides[:, None, :], centres]).astype(np.float32)


def _warp(images: Tensor, labels: Tensor, windows: NDArray[np.float32]) -> tuple[Tensor, Tensor]:
    """Zoom, crop and turn in one resampling. Past a frame's edge, it is black and unlabelled."""
    maps = torch.from_numpy(windows).to(images.device, non_blocking=True)
    grid = F.affine_grid(maps, list(images.shape), align_corners=False)
    # Sampling fills the outside with zeros, so the labels are shifted to put IGNORED at zero.
    shifted = labels.unsqueeze(1).float() - IGNORED
    moved = F.grid_sample(shifted, grid, "nearest", align_corners=False)[:, 0] + IGNORED
    return F.grid_sample(images, grid, align_corners=False), moved.to(labels.dtype)
