"""Colour augmentation with its own amount for each image of a batch.

torchvision's functions take one amount for the whole batch. Images are N × RGB × H × W in
[0, 1], and amounts are N × 1 × 1 × 1.
"""

import torch
from torch import Tensor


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
