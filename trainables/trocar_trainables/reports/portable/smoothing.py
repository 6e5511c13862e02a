"""Curriculum by smoothing (CBS): a Gaussian blur of activations that fades as training goes on."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F


class Blur(nn.Module):
    """Three zero-padded taps. They are saved with the weights, so evaluation keeps their σ."""

    taps: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("taps", torch.tensor([0.0, 1.0, 0.0]))

    def along_features(self, x: Tensor) -> Tensor:
        """Blur the last axis, so that regions never mix."""
        padded = F.pad(x, (1, 1))
        return self.taps[1] * x + self.taps[0] * (padded[..., :-2] + padded[..., 2:])

    def across_pixels(self, x: Tensor) -> Tensor:
        """Blur each channel of batch × channels × height × width."""
        kernel = torch.outer(self.taps, self.taps).expand(x.shape[1], 1, 3, 3)
        return F.conv2d(x, kernel, padding=1, groups=x.shape[1])


def set_sigma(network: nn.Module, sigma: float) -> None:
    # A long, fast decay would reach denormal taps, which are slow, and then divide by zero.
    taps = torch.softmax(torch.tensor([-0.5, 0.0, -0.5]) / max(sigma, 0.15) ** 2, 0)
    for module in network.modules():
        if isinstance(module, Blur):
            module.taps.copy_(taps)
