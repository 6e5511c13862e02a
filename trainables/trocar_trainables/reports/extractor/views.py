"""SupCon's random views of a batch of crops, drawn for each crop on the batch's device."""

import torch
from torch import Tensor

from trocar_trainables.training.colors import (
    adjust_brightness,
    adjust_contrast,
    adjust_hue,
    adjust_saturation,
)

_JITTER_CHANCE = 0.8
_JITTER = 0.4
_HUE_TURNS = 0.1


def random_view(crops: Tensor) -> Tensor:
    """Flip and jitter batch × RGB × height × width, in [0, 1]."""
    flip, jitter, *draws = torch.rand(6, len(crops), 1, 1, 1, device=crops.device)
    brightness, contrast, saturation, hue = ((2 * d - 1) * (jitter < _JITTER_CHANCE) for d in draws)
    x = crops.where(flip < 0.5, crops.flip(-1))
    x = adjust_brightness(x, 1 + _JITTER * brightness)
    x = adjust_contrast(x, 1 + _JITTER * contrast)
    x = adjust_saturation(x, 1 + _JITTER * saturation)
    return adjust_hue(x, _HUE_TURNS * hue)
