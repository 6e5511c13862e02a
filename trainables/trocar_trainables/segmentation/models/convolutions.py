"""A faster weight gradient on CPUs in fp32, for wide convolutions on few pixels.

There oneDNN spends longer rearranging the gradient than computing it. One matrix product gives
the same numbers, already in the weights' channels-last order.
"""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn


class _Convolve(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, maps: Tensor, weight: Tensor, layer: nn.Conv2d) -> Tensor:
        ctx.save_for_backward(maps, weight)
        ctx.geometry = (layer.stride, layer.padding, layer.dilation)
        return F.conv2d(maps, weight, None, *ctx.geometry)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor, None]:
        maps, weight = ctx.saved_tensors
        stride, (tall, wide), dilation = ctx.geometry
        of_maps, _, _ = torch.ops.aten.convolution_backward(
            gradient, maps, weight, None, *ctx.geometry, False, (0, 0), 1, (True, False, False)
        )
        patches = F.pad(maps.permute(0, 2, 3, 1), (0, 0, wide, wide, tall, tall))
        for axis in (0, 1):
            patches = patches.unfold(axis + 1, 2 * dilation[axis] + 1, stride[axis])
        # N × H × W × channels × 3 × 3, then a row for each output pixel.
        patches = patches[..., :: dilation[0], :: dilation[1]].movedim(3, -1).flatten(0, 2)
        of_weight = gradient.movedim(1, -1).flatten(0, 2).T @ patches.flatten(1)
        return of_maps, of_weight.view(len(weight), 3, 3, -1).permute(0, 3, 1, 2), None


class _Conv3x3(nn.Conv2d):
    def forward(self, input: Tensor) -> Tensor:
        pixels = input.numel() // (self.in_channels * self.stride[0] * self.stride[1])
        in_fp32 = input.is_cpu and not torch.is_autocast_enabled("cpu")
        if not (self.training and in_fp32 and pixels < 2 * self.in_channels):
            return super().forward(input)
        output: Tensor = _Convolve.apply(input, self.weight, self)
        return output if self.bias is None else output + self.bias.view(-1, 1, 1)


def speed_up_convolutions(network: nn.Module) -> None:
    """Replace each plain 3×3 convolution by a faster one that has the very same parameters."""
    for name, layer in list(network.named_modules()):
        if (
            type(layer) is nn.Conv2d
            and (layer.kernel_size, layer.groups, layer.padding_mode) == ((3, 3), 1, "zeros")
            and isinstance(layer.padding, tuple)
            # Weight normalisation replaces `weight` by other parameters, and is left alone.
            and {key for key, _ in layer.named_parameters()} - {"bias"} == {"weight"}
        ):
            geometry: Any = {
                "stride": layer.stride,
                "padding": layer.padding,
                "dilation": layer.dilation,
            }
            faster = _Conv3x3(layer.in_channels, layer.out_channels, 3, device="meta", **geometry)
            faster.weight, faster.bias = layer.weight, layer.bias
            network.set_submodule(name, faster)
