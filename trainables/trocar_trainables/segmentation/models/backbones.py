"""timm models as feature extractors."""

from typing import Any

import timm
import torch
from torch import Tensor, nn

_LEVELS = 4


class Backbone(nn.Module):
    """Gives up to four feature maps, finest first, from images in [0, 1]."""

    model: Any
    mean: Tensor
    std: Tensor

    def __init__(self, name: str, options: dict[str, Any]) -> None:
        """`name` and `options` are for `timm.create_model`. No weights are loaded."""
        super().__init__()
        self.name, self.options = name, options
        self.model = timm.create_model(name, **options)
        config = timm.get_pretrained_cfg(name) or timm.models.PretrainedCfg()
        self.channels: list[int] = self.model.feature_info.channels()[-_LEVELS:]
        self.strides: list[int] = self.model.feature_info.reduction()[-_LEVELS:]
        self._channels_last = getattr(self.model, "output_fmt", "NCHW") == "NHWC"
        for key in ("mean", "std"):
            self.register_buffer(key, torch.tensor(getattr(config, key)).view(1, 3, 1, 1))

    def forward(self, images: Tensor) -> list[Tensor]:
        features = self.model((images - self.mean) / self.std)[-_LEVELS:]
        return [each.permute(0, 3, 1, 2) if self._channels_last else each for each in features]
