"""A backbone, a neck where one is needed, and a head: from images to logits of the same size."""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from trocar_trainables.segmentation.models.backbones import Backbone, Layout, padded_size
from trocar_trainables.segmentation.models.heads import activated, resize

Inputs = Tensor | list[Tensor]
"""Images, or the feature maps that the backbone gave for them."""


def to_images(frames: Tensor) -> Tensor:
    """uint8 N × H × W × RGB as float N × RGB × H × W in [0, 1], which is channels-last as it is."""
    return frames.permute(0, 3, 1, 2) / 255


def encode(backbone: Backbone, images: Tensor) -> list[Tensor]:
    """The feature maps of images of any size."""
    padding = _padding((images.shape[3], images.shape[2]), backbone.layout.multiple)
    if any(padding):
        images = F.pad(images, padding, mode="reflect")
    features: list[Tensor] = backbone(images.contiguous(memory_format=torch.channels_last))
    return features


def _padding(size: tuple[int, int], multiple: int) -> tuple[int, int, int, int]:
    """Left, right, top and bottom. CaDIS gains two rows above and two below."""
    wide, tall = (int(-side % multiple) for side in size)
    return wide // 2, wide - wide // 2, tall // 2, tall - tall // 2


class Network(nn.Module):
    """For images of one size.

    Args:
        backbone: None for a network that is only ever given cached feature maps.
        layout: The backbone's.
        neck: The options of `Pyramid`, which a plain backbone gets unless they are None.
        build_head: Takes the `channels` and `strides` of the maps that the head will be given.
        size: The images' width and height.
    """

    def __init__(
        self,
        backbone: Backbone | None,
        layout: Layout,
        neck: dict[str, Any] | None,
        build_head: Callable[..., nn.Module],
        size: tuple[int, int],
    ) -> None:
        super().__init__()
        self.layout, self.size = layout, size
        self.neck_options = neck if layout.is_plain else None
        self.backbone = backbone
        self.neck = None
        if self.neck_options:
            self.neck = Pyramid(layout.channels, layout.strides[0], **self.neck_options)
        maps = self.neck or layout
        self.head = build_head(channels=maps.channels, strides=maps.strides)

    def forward(self, inputs: Inputs) -> list[Tensor]:
        """The logits at the images' size, followed in training by any auxiliary logits."""
        aligned = getattr(self.head, "align_corners", False)
        (left, _, top, _), (width, height) = _padding(self.size, self.layout.multiple), self.size
        shape = padded_size(self.size, self.layout.multiple)[::-1]
        return [
            resize(logits, shape, aligned)[
                ..., top : top + height, left : left + width
            ].contiguous()
            for logits in self.head_logits(inputs)
        ]

    def head_logits(self, inputs: Inputs) -> list[Tensor]:
        """As `forward`, but at the head's own resolution, and with the padding still on."""
        if isinstance(inputs, Tensor):
            assert self.backbone is not None
            inputs = encode(self.backbone, inputs)
        outputs = self.head(self.neck(inputs) if self.neck else inputs)
        outputs = [outputs] if isinstance(outputs, Tensor) else list(outputs)
        # fp32, as upsampling's gradient sums many small terms; and a plane for each class, as a
        # softmax over a few adjacent values is ten times slower on a CPU.
        return [each.float().contiguous() for each in (outputs if self.training else outputs[:1])]

    def labels_at(self, logits: Tensor, labels: Tensor, ignored: int) -> Tensor:
        """The label at the centre of each pixel of `head_logits`. The padding gets `ignored`."""
        padded = F.pad(labels.byte(), _padding(self.size, self.layout.multiple), value=ignored)
        return F.interpolate(padded[:, None], logits.shape[2:], mode="nearest-exact")[:, 0].long()


class Pyramid(nn.Module):
    """Mixes the blocks' maps into one, and rescales that by 4, 2, 1 and 1/2.

    As in ViTDet (Li et al. 2022), the finer levels come from transposed convolutions, which can
    tell apart the pixels within a patch.
    """

    def __init__(self, channels: list[int], stride: int, width: int, dropout: float) -> None:
        super().__init__()
        half, quarter = max(width // 2, 1), max(width // 4, 1)
        self.dropout = nn.Dropout2d(dropout)
        self.mix = activated(nn.Conv2d(sum(channels), width, 1, bias=False))
        self.context = activated(nn.Conv2d(width, width, 3, padding=1, bias=False))
        self.twice = activated(nn.ConvTranspose2d(width, half, 2, 2, bias=False))
        self.four_times = activated(nn.ConvTranspose2d(half, quarter, 2, 2, bias=False))
        self.channels = [quarter, half, width, width]
        self.strides = [max(round(stride / factor), 1) for factor in (4, 2, 1, 0.5)]

    def forward(self, features: list[Tensor]) -> list[Tensor]:
        # A transformer's blocks differ in scale, and so do the patches within one.
        scaled = [F.layer_norm(maps.permute(0, 2, 3, 1), maps.shape[1:2]) for maps in features]
        mixed = self.mix(self.dropout(torch.cat(scaled, dim=3).permute(0, 3, 1, 2)))
        mixed = mixed + self.context(mixed)
        doubled = self.twice(mixed)
        return [self.four_times(doubled), doubled, mixed, F.max_pool2d(mixed, 2, ceil_mode=True)]
