"""SupCon's random views of a batch of crops, drawn for each crop on the batch's device."""

import math

import torch
from torch import Tensor
from torchvision.transforms.v2.functional import rgb_to_grayscale

_JITTER_CHANCE = 0.8
_JITTER = 0.4
_HUE_TURNS = 0.1


def random_view(crops: Tensor) -> Tensor:
    """Flip and jitter batch × RGB × height × width, in [0, 1]."""
    flip, jitter, *draws = torch.rand(6, len(crops), 1, 1, 1, device=crops.device)
    brightness, contrast, saturation, hue = ((2 * d - 1) * (jitter < _JITTER_CHANCE) for d in draws)
    x = crops.where(flip < 0.5, crops.flip(-1))
    x = (x * (1 + _JITTER * brightness)).clamp(0, 1)
    x = x.lerp(rgb_to_grayscale(x).mean((2, 3), keepdim=True), -_JITTER * contrast).clamp(0, 1)
    x = x.lerp(rgb_to_grayscale(x), -_JITTER * saturation).clamp(0, 1)
    # Hue turns about the grey axis (Rodrigues' formula), which saves a trip through HSV.
    angle, grey = 2 * math.pi * _HUE_TURNS * hue, x.mean(1, keepdim=True)
    across = (x.roll(1, 1) - x.roll(-1, 1)) / math.sqrt(3)
    return torch.clamp(grey + (x - grey) * angle.cos() + across * angle.sin(), 0, 1)
