"""Cheaper ways to train a network's 3×3 convolutions. In exact arithmetic they change nothing.

Validation and exports keep the plain forms.
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from trocar_trainables.segmentation.models.heads import Fusion


def speed_up_convolutions(network: nn.Module) -> None:
    """Give each convolution that can have one a faster `forward`. Its parameters stay the same."""
    for layer in network.modules():
        if type(layer) is Fusion:
            layer.__class__ = _FastFusion
        elif (
            type(layer) is nn.Conv2d
            and (layer.kernel_size, layer.groups, layer.padding_mode) == ((3, 3), 1, "zeros")
            and len({*layer.padding, *layer.dilation}) == len({*layer.stride}) == 1
        ):
            layer.__class__ = _FastConvolution


class _FastConvolution(nn.Conv2d):
    def forward(self, input: Tensor) -> Tensor:
        if not self.training or input.dim() < 4:
            return super().forward(input)
        return _convolve(input, self.weight, self.bias, self.stride[0], self.dilation[0])


class _FastFusion(Fusion):
    """Applies the weights to a coarse level before upsampling it, on a fraction of the pixels."""

    def forward(self, levels: list[Tensor]) -> Tensor:  # type: ignore[override]
        size = max(level.shape[2:] for level in levels)
        coarse = [level for level in levels if level.shape[2:] != size]
        # Upsampling by matrices costs in proportion to the sides, and saves to the channels.
        if not self.training or any(level.shape[1] < max(size) for level in coarse):
            return super().forward(levels)
        # Cutting with the channels last gives a gradient in the weights' own layout.
        weights = self.weight.movedim(1, -1).split([level.shape[1] for level in levels], dim=-1)
        first, *others = (
            _convolve(level, weight.movedim(-1, 1))
            if level.shape[2:] == size
            else _convolve_upsampled(level, weight, size, self.align_corners)
            for level, weight in zip(levels, weights, strict=True)
        )
        return sum(others, first)


def _convolve(
    maps: Tensor, weight: Tensor, bias: Tensor | None = None, stride: int = 1, dilation: int = 1
) -> Tensor:
    """With as much padding as dilation."""
    # Along a side no longer than the dilation, the outer taps would read nothing but padding.
    padding = [dilation if side > dilation else 0 for side in maps.shape[2:]]
    if not all(padding):
        rows, columns = (slice(None) if each else slice(1, 2) for each in padding)
        weight = weight.movedim(1, -1)[:, rows, columns].movedim(-1, 1)
    return F.conv2d(maps, weight, bias, stride, padding, dilation)


def _convolve_upsampled(
    level: Tensor, weight: Tensor, size: torch.Size, align_corners: bool
) -> Tensor:
    """`weight` is filters × 3 × 3 × channels.

    Each tap is a 1×1 convolution of the coarse level. Two matrix products then upsample the taps'
    results, shift each by its tap's offset, and add them.
    """
    count, _, height, width = level.shape
    down, across = (
        _upsampling(coarse, fine, align_corners, weight)
        for coarse, fine in zip((height, width), size, strict=True)
    )
    pixels, rows = level.movedim(1, -1).flatten(0, 2), []
    across = across.movedim(0, -1).flatten(1).expand(count * height, -1, -1)
    for of_row, shifted in zip(weight.movedim(0, 2), down, strict=True):
        taps = F.linear(pixels, of_row.flatten(0, 1)).view(count * height, 3 * width, -1)
        widened = torch.bmm(across, taps).view(count, height, -1)
        rows.append(torch.bmm(shifted.expand(count, -1, -1), widened))
    return sum(rows[1:], rows[0]).view(count, *size, -1).movedim(-1, 1)


def _upsampling(coarse: int, fine: int, align_corners: bool, like: Tensor) -> Tensor:
    """3 × `fine` × `coarse`: linear upsampling, as each tap of a zero-padded kernel reads it."""
    unit = torch.eye(coarse, dtype=like.dtype, device=like.device)[None]
    matrix = F.interpolate(unit, fine, mode="linear", align_corners=align_corners)[0]
    return F.pad(matrix, (1, 1)).unfold(1, fine, 1).movedim(0, -1)
