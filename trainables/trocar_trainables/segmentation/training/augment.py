"""Augmentations, drawn for each frame and applied to a whole batch on the device.

The defaults are those of Pissas et al., section 2.5.
"""

from typing import Annotated

import numpy as np
import torch
from pydantic import Field
from torch import Tensor
from torchvision.transforms.v2.functional import gaussian_blur

from trocar_trainables.segmentation.training.warping import draw_windows, warp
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
        limits = settings.scale, settings.crop, settings.rotation
        images, labels = warp(images, labels, draw_windows(images.shape, *limits, random))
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
