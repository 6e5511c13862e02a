"""From a frame to features: of its regions' crops, or of a frozen backbone's grid of patches."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import timm
import torch
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor, nn
from torch.nn import functional as F

from .smoothing import Blur

_BATCH = 32


def fit_box(box: Sequence[float], width: int, height: int) -> tuple[int, int, int, int]:
    """Round an inclusive (xmin, ymin, xmax, ymax) and clip it to the frame."""
    left, top, right, bottom = (round(value) for value in box)
    # Labelling tools overrun the frame a little. More means that the frames were rescaled.
    if max(-left, right - width) > width / 10 or max(-top, bottom - height) > height / 10:
        raise ValueError(f"the box {list(box)} lies well outside the {width}×{height} frame")
    left, top = max(left, 0), max(top, 0)
    right, bottom = min(right, width - 1), min(bottom, height - 1)
    if right <= left or bottom <= top:
        raise ValueError(f"the box {list(box)} is empty")
    return left, top, right, bottom


def cut_crops(
    frame: NDArray[np.uint8], boxes: Sequence[Sequence[float]], size: int
) -> NDArray[np.uint8]:
    """From height × width × RGB to boxes × RGB × size × size."""
    crops = []
    for box in boxes:
        left, top, right, bottom = fit_box(box, frame.shape[1], frame.shape[0])
        crop = Image.fromarray(frame[top : bottom + 1, left : right + 1])
        crops.append(np.asarray(crop.resize((size, size), Image.Resampling.BILINEAR)))
    return np.stack(crops).transpose(0, 3, 1, 2)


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


class PatchEncoder(nn.Module):
    """`size` is the width and height that frames are stretched to. `options` are for timm."""

    mean: Tensor
    std: Tensor

    def __init__(self, backbone: str, size: Sequence[int], options: dict[str, Any]) -> None:
        super().__init__()
        self.size = size[0], size[1]
        self.backbone = timm.create_model(backbone, **options)
        config = timm.get_pretrained_cfg(backbone) or timm.models.PretrainedCfg()
        for name in ("mean", "std"):
            self.register_buffer(name, torch.tensor(getattr(config, name)).view(3, 1, 1))

    @torch.no_grad()
    def embed(self, frames: Sequence[NDArray[np.uint8]], dtype: torch.dtype = torch.half) -> Tensor:
        """From frames of height × width × RGB to frames × patches × features.

        They are computed in fp32, so that all devices agree. The cache holds them in fp16.
        """
        self.eval()
        scaled = [Image.fromarray(f).resize(self.size, Image.Resampling.BILINEAR) for f in frames]
        images = torch.from_numpy(np.array(scaled)).to(self.mean.device).permute(0, 3, 1, 2) / 255
        maps = self.backbone((images - self.mean) / self.std)[-1]
        if getattr(self.backbone, "output_fmt", "NCHW") != "NHWC":
            maps = maps.permute(0, 2, 3, 1)
        return F.layer_norm(maps.flatten(1, 2), maps.shape[3:]).to(dtype)
