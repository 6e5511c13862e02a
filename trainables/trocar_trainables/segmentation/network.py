"""A backbone and a head, from images to logits of the same size."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from trocar_trainables.segmentation.backbones import Backbone
from trocar_trainables.segmentation.heads import resize
from trocar_trainables.segmentation.params import SMALLEST_SIDE, SegmentationParams


def to_images(frames: Tensor) -> Tensor:
    """uint8 N × H × W × RGB as float N × RGB × H × W in [0, 1], which is channels-last as it is."""
    return frames.permute(0, 3, 1, 2) / 255


class Network(nn.Module):
    """Randomly initialised, for images of `size`, which is width and height."""

    def __init__(self, params: SegmentationParams, classes: int, size: tuple[int, int]) -> None:
        super().__init__()
        self.size = size
        # Strided layers stay aligned on multiples of 32: CaDIS gains two rows above and two below.
        wide, tall = (-side % SMALLEST_SIDE for side in size)
        self._padding = (wide // 2, wide - wide // 2, tall // 2, tall - tall // 2)
        self.backbone = Backbone(
            params.backbone,
            (size[0] + wide, size[1] + tall),
            params.output_stride,
            getattr(params.head.target, "output_stride", 32),
        )
        self.head = params.head.build(
            channels=self.backbone.channels, strides=self.backbone.strides, classes=classes
        )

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
