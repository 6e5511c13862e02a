"""Describing a frame without boxes: a frozen backbone's grid of patches, pooled into regions."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import timm
import torch
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor, nn
from torch.nn import functional as F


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
