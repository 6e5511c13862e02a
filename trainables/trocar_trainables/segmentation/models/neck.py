"""Making a feature pyramid from the blocks of a plain vision transformer."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from trocar_trainables.segmentation.models.heads import activated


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
