"""The paper's augmentations (section 2.5), drawn for each frame and applied to a whole batch."""

from typing import Annotated

import numpy as np
import torch
from pydantic import Field
from torch import Tensor
from torchvision.transforms.v2.functional import gaussian_blur

from trocar_trainables.settings import Fraction, Settings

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


# torchvision's versions of these four take one amount for a whole batch.
def adjust_brightness(images: Tensor, factor: Tensor) -> Tensor:
    return (images * factor).clamp_(0, 1)


def adjust_contrast(images: Tensor, factor: Tensor) -> Tensor:
    mean = _grey(images).mean(dim=(2, 3), keepdim=True)
    return torch.addcmul(mean * (1 - factor), images, factor).clamp_(0, 1)


def adjust_saturation(images: Tensor, factor: Tensor) -> Tensor:
    return torch.addcmul(_grey(images) * (1 - factor), images, factor).clamp_(0, 1)


def adjust_hue(images: Tensor, turns: Tensor) -> Tensor:
    red, green, blue = images.split(1, dim=1)
    value = red.maximum(green).maximum(blue)
    chroma = value - red.minimum(green).minimum(blue)
    scaled = torch.where(
        value == red,
        green - blue,
        torch.where(value == green, blue - red + 2 * chroma, red - green + 4 * chroma),
    )
    sixths = scaled / chroma.clamp_min(1e-8) + 6 * turns
    # A channel is full within a sixth of a turn of its own hue, and empty beyond a third.
    distances = ((sixths + offset).remainder_(6).sub_(3).abs_() for offset in (3, 1, 5))
    return torch.cat([value - chroma * (each - 1).clamp_(0, 1) for each in distances], dim=1)


def _grey(images: Tensor) -> Tensor:
    red, green, blue = images.split(1, dim=1)
    grey: Tensor = red.mul(0.2989).add_(green, alpha=0.587).add_(blue, alpha=0.114)
    return grey
