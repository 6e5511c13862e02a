"""Decoders from feature maps, finest first, to logits at any resolution.

A head may return auxiliary logits after its own, and may set three attributes: `output_stride`,
the backbone's stride that it was designed for (32); `align_corners`, for upsampling its logits
(False); and `auxiliary_weight` (1).
"""

from collections.abc import Sequence
from contextlib import nullcontext
from typing import Annotated

import torch
import torch.nn.functional as F
from pydantic import Field, NonNegativeFloat, PositiveInt
from torch import Tensor, nn


def _block(
    inputs: int, outputs: int, kernel: int, dilation: int = 1, bias: bool = False
) -> nn.Sequential:
    padding = dilation * (kernel // 2)
    layer = nn.Conv2d(inputs, outputs, kernel, padding=padding, dilation=dilation, bias=bias)
    return activated(layer)


def activated(layer: nn.Conv2d | nn.ConvTranspose2d) -> nn.Sequential:
    return nn.Sequential(layer, nn.BatchNorm2d(layer.out_channels), nn.ReLU(inplace=True))


def resize(maps: Tensor, size: Sequence[int], align_corners: bool = False) -> Tensor:
    if tuple(maps.shape[2:]) == tuple(size):
        return maps
    # Autocast would give fp32, which doubles the largest tensors of a step. But beyond a factor
    # of two, the gradient sums more terms than half precision can hold.
    source = maps.float() if size[0] > 2 * maps.shape[2] else maps
    device = maps.device.type
    with (
        torch.autocast(device, enabled=False)
        if torch.is_autocast_enabled(device)
        else nullcontext()
    ):
        scaled = F.interpolate(source, tuple(size), mode="bilinear", align_corners=align_corners)
    return scaled.to(maps.dtype)


class Fusion(nn.Conv2d):
    """A 3×3 convolution of several levels, which are upsampled to the finest and concatenated."""

    def __init__(self, inputs: int, outputs: int, align_corners: bool = False) -> None:
        super().__init__(inputs, outputs, 3, padding=1, bias=False)
        self.align_corners = align_corners

    def forward(self, levels: list[Tensor]) -> Tensor:  # type: ignore[override]
        size = max(level.shape[2:] for level in levels)
        upsampled = [resize(level, size, self.align_corners) for level in levels]
        return super().forward(torch.cat(upsampled, dim=1))


class UPerNet(nn.Module):
    """Xiao et al. (2018): pyramid pooling on the coarsest level, then a feature pyramid."""

    _POOLS = (1, 2, 3, 6)

    def __init__(self, channels: list[int], classes: int, width: PositiveInt = 512) -> None:
        super().__init__()
        self.pools = nn.ModuleList(_block(channels[-1], width, 1) for _ in self._POOLS)
        self.top = _block(channels[-1] + len(self._POOLS) * width, width, 3)
        self.laterals = nn.ModuleList(_block(count, width, 1) for count in channels[-2::-1])
        self.smooths = nn.ModuleList(_block(width, width, 3) for _ in channels[:-1])
        self.fuse = activated(Fusion(len(channels) * width, width))
        self.classifier = nn.Conv2d(width, classes, 1)

    def forward(self, features: list[Tensor]) -> Tensor:
        coarsest = features[-1]
        pooled = [
            block(resize(F.adaptive_avg_pool2d(coarsest, cells), coarsest.shape[2:]))
            for cells, block in zip(self._POOLS, self.pools, strict=True)
        ]
        running = self.top(torch.cat([coarsest, *pooled], dim=1))
        levels = [running]
        for finer, lateral, smooth in zip(
            features[-2::-1], self.laterals, self.smooths, strict=True
        ):
            running = lateral(finer) + resize(running, finer.shape[2:])
            levels.append(smooth(running))
        logits: Tensor = self.classifier(self.fuse(levels[::-1]))
        return logits


class OCRNet(nn.Module):
    """Yuan et al. (2020): pixels attend to one vector per class, pooled by a coarse prediction."""

    output_stride = 8
    align_corners = True

    def __init__(
        self,
        channels: list[int],
        classes: int,
        width: PositiveInt = 512,
        auxiliary_weight: NonNegativeFloat = 0.4,
    ) -> None:
        super().__init__()
        self.auxiliary_weight = auxiliary_weight
        inner = max(width // 2, 1)
        self.auxiliary = nn.Sequential(
            _block(channels[-2], width, 3, bias=True), nn.Conv2d(width, classes, 1)
        )
        self.pixels = _block(channels[-1], width, 3, bias=True)
        self.query = nn.Sequential(_block(width, inner, 1), _block(inner, inner, 1))
        self.key = nn.Sequential(_block(width, inner, 1), _block(inner, inner, 1))
        self.value = _block(width, inner, 1)
        self.context = _block(inner, width, 1)
        self.fuse = _block(2 * width, width, 1)
        self.classifier = nn.Conv2d(width, classes, 1)

    def forward(self, features: list[Tensor]) -> tuple[Tensor, Tensor]:
        coarse = self.auxiliary(features[-2])
        pixels = self.pixels(features[-1])
        size = pixels.shape[2:]
        regions = resize(coarse, size, True).flatten(2).softmax(dim=2)  # N × classes × pixels
        vectors = (regions @ pixels.flatten(2).mT).mT.unsqueeze(3)  # N × width × classes × 1
        query = self.query(pixels).flatten(2).mT
        attention = (query @ self.key(vectors).flatten(2) * query.shape[2] ** -0.5).softmax(dim=2)
        context = attention @ self.value(vectors).flatten(2).mT  # N × pixels × inner
        context = self.context(context.unflatten(1, size).permute(0, 3, 1, 2))
        return self.classifier(self.fuse(torch.cat([context, pixels], dim=1))), coarse


class DeepLabV3Plus(nn.Module):
    """Chen et al. (2018): dilated convolutions on the coarsest level, refined by the finest."""

    output_stride = 8
    align_corners = True

    def __init__(
        self, channels: list[int], strides: list[int], classes: int, width: PositiveInt = 256
    ) -> None:
        super().__init__()
        # 12, 24 and 36 at stride 8, and the same reach in the frame at other strides.
        rates = [reach // strides[-1] for reach in (96, 192, 288)]
        self.branches = nn.ModuleList(
            [_block(channels[-1], width, 1), *(_block(channels[-1], width, 3, r) for r in rates)]
        )
        self.pooled = _block(channels[-1], width, 1)
        self.project = _block(5 * width, width, 1)
        self.detail = _block(channels[0], 48, 1)
        fusion = Fusion(width + 48, width, align_corners=True)
        self.refine = nn.Sequential(activated(fusion), _block(width, width, 3))
        self.classifier = nn.Conv2d(width, classes, 1)

    def forward(self, features: list[Tensor]) -> Tensor:
        finest, coarsest = features[0], features[-1]
        scales = [branch(coarsest) for branch in self.branches]
        # With the channels last, or the gradient would come back in the other layout.
        mean = coarsest.movedim(1, -1).mean(dim=(1, 2))
        whole = self.pooled(mean[..., None, None]).expand_as(scales[0])
        # One input in another layout would take the whole concatenation out of channels-last.
        scales.append(torch.empty_like(scales[0]).copy_(whole))
        context = self.project(torch.cat(scales, dim=1))
        logits: Tensor = self.classifier(self.refine([context, self.detail(finest)]))
        return logits


class HRNetV2(nn.Module):
    """Wang et al. (2020): every level, upsampled and mixed by a 1×1 convolution."""

    def __init__(self, channels: list[int], classes: int, width: PositiveInt | None = None) -> None:
        super().__init__()
        width = width or sum(channels)
        self.mix = _block(sum(channels), width, 1, bias=True)
        self.classifier = nn.Conv2d(width, classes, 1)

    def forward(self, features: list[Tensor]) -> Tensor:
        stacked = torch.cat([resize(level, features[0].shape[2:]) for level in features], dim=1)
        logits: Tensor = self.classifier(self.mix(stacked))
        return logits


class SegFormer(nn.Module):
    """Xie et al. (2021): each level is projected to one width, upsampled, and mixed pixel by pixel.

    The paper concatenates the projections and mixes them by a 1×1 convolution. All those steps are
    linear, so adding the projections gives the same functions, with far less work.
    """

    def __init__(
        self,
        channels: list[int],
        classes: int,
        width: PositiveInt = 256,
        dropout: Annotated[float, Field(ge=0, lt=1)] = 0.1,
    ) -> None:
        super().__init__()
        self.projections = nn.ModuleList(nn.Conv2d(n, width, 1, bias=False) for n in channels)
        self.mix = nn.Sequential(nn.BatchNorm2d(width), nn.ReLU(inplace=True))
        self.dropout = nn.Dropout2d(dropout)
        self.classifier = nn.Conv2d(width, classes, 1)

    def forward(self, features: list[Tensor]) -> Tensor:
        levels = [each(maps) for each, maps in zip(self.projections, features, strict=True)]
        total = levels.pop()
        for finer in reversed(levels):
            total = finer + resize(total, finer.shape[2:])
        logits: Tensor = self.classifier(self.dropout(self.mix(total)))
        return logits
