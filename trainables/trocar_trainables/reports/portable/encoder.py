"""From each region's crop to a feature vector."""

from collections.abc import Callable

import timm
import torch
from torch import Tensor, nn

from .smoothing import Blur

_BATCH = 32


class Encoder(nn.Module):
    """A timm backbone without its classifier. It takes crops scaled to [0, 1]."""

    mean: Tensor
    std: Tensor

    def __init__(self, backbone: str, small_stem: bool, cbs: bool, normalize: bool) -> None:
        super().__init__()
        self.backbone = timm.create_model(backbone, num_classes=0)
        config = self.backbone.pretrained_cfg
        assert isinstance(config, dict)
        for name, neutral in (("mean", 0.0), ("std", 1.0)):
            values = config[name] if normalize else (neutral,) * 3
            self.register_buffer(name, torch.tensor(values).view(3, 1, 1))
        if small_stem:
            channels = self.backbone.get_parameter("bn1.weight").numel()
            self.backbone.conv1 = nn.Conv2d(3, channels, 3, padding=1, bias=False)
            self.backbone.maxpool = nn.Identity()
        self.blur = Blur()
        for name, module in self.backbone.named_modules():
            spatial = isinstance(module, nn.Conv2d) and module.kernel_size != (1, 1)
            if cbs and spatial and "downsample" not in name and "shortcut" not in name:
                module.register_forward_hook(self._smooth)

    def _smooth(self, _module: nn.Module, _inputs: object, output: Tensor) -> Tensor:
        return self.blur.across_pixels(output)

    def forward(self, crops: Tensor) -> Tensor:
        crops = ((crops - self.mean) / self.std).contiguous(memory_format=torch.channels_last)
        features: Tensor = self.backbone(crops)
        return features

    @torch.no_grad()
    def embed(self, crops: Tensor, heartbeat: Callable[[], None] = lambda: None) -> Tensor:
        """The features of uint8 crops, in full precision so that all devices agree on them."""
        self.eval()
        features = []
        for batch in crops.split(_BATCH):
            features.append(self(batch.to(self.mean.device) / 255))
            heartbeat()
        return torch.cat(features)
