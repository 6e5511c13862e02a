"""A backbone and a head, from images to logits of the same size."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from trocar_trainables.segmentation.models.backbones import Backbone
from trocar_trainables.segmentation.models.heads import resize

_MULTIPLE = 32
"""Strided layers stay aligned on sides that are multiples of this."""


def padded_size(size: tuple[int, int]) -> tuple[int, int]:
    """The size of the images that the backbone is given."""
    return size[0] + -size[0] % _MULTIPLE, size[1] + -size[1] % _MULTIPLE


def to_images(frames: Tensor) -> Tensor:
    """uint8 N × H × W × RGB as float N × RGB × H × W in [0, 1], which is channels-last as it is."""
    return frames.permute(0, 3, 1, 2) / 255


class Network(nn.Module):
    """For images of `size`, which is width and height."""

    def __init__(self, backbone: Backbone, head: nn.Module, size: tuple[int, int]) -> None:
        super().__init__()
        self.backbone, self.head, self.size = backbone, head, size
        # CaDIS gains two rows above and two below.
        wide, tall = (padded - side for padded, side in zip(padded_size(size), size, strict=True))
        self._padding = (wide // 2, wide - wide // 2, tall // 2, tall - tall // 2)

    def forward(self, images: Tensor) -> list[Tensor]:
        """The logits, followed in training by any auxiliary logits."""
        (left, _, top, _), (width, height) = self._padding, self.size
        if any(self._padding):
            images = F.pad(images, self._padding, mode="reflect")
        outputs = self.head(self.backbone(images.contiguous(memory_format=torch.channels_last)))
        outputs = [outputs] if isinstance(outputs, Tensor) else list(outputs)
        aligned = getattr(self.head, "align_corners", False)
        full = []
        for logits in outputs if self.training else outputs[:1]:
            # fp32, as upsampling's gradient sums many small terms; and a plane for each class,
            # as a softmax over a few adjacent values is ten times slower on a CPU.
            logits = resize(logits.float().contiguous(), images.shape[2:], aligned)
            full.append(logits[..., top : top + height, left : left + width].contiguous())
        return full
