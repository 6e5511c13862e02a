"""timm models as feature extractors."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import timm
import torch
from timm.models.metaformer import StarReLU
from torch import Tensor, nn

LEVELS = 4


@dataclass(frozen=True)
class Layout:
    """All that the rest of a network needs to know about its backbone."""

    name: str
    options: dict[str, Any]
    """Both are for `timm.create_model`."""
    multiple: int
    """Images are padded until their sides are multiples of this."""
    channels: list[int]
    strides: list[int]
    """Both are of each feature map, finest first."""

    @property
    def is_plain(self) -> bool:
        """Whether all its maps have one resolution, as those of a plain vision transformer do."""
        return len(self.strides) > 1 and len(set(self.strides)) == 1


def padded_size(size: tuple[int, int], multiple: int) -> tuple[int, int]:
    return size[0] + -size[0] % multiple, size[1] + -size[1] % multiple


class Backbone(nn.Module):
    """Gives up to four feature maps, finest first, from images in [0, 1]."""

    model: Any
    mean: Tensor
    std: Tensor

    def __init__(self, name: str, options: dict[str, Any], multiple: int) -> None:
        """The arguments are those of `Layout`. No weights are loaded."""
        super().__init__()
        self.model = timm.create_model(name, **options)
        config = timm.get_pretrained_cfg(name) or timm.models.PretrainedCfg()
        info = self.model.feature_info
        channels, strides = info.channels()[-LEVELS:], info.reduction()[-LEVELS:]
        self.layout = Layout(name, options, multiple, channels, strides)
        self._channels_last = getattr(self.model, "output_fmt", "NCHW") == "NHWC"
        for key in ("mean", "std"):
            self.register_buffer(key, torch.tensor(getattr(config, key)).view(1, 3, 1, 1))
        self.register_load_state_dict_pre_hook(_match_activations)  # type: ignore[no-untyped-call]

    def forward(self, images: Tensor) -> list[Tensor]:
        """`images` are already padded."""
        features = self.model((images - self.mean) / self.std)[-LEVELS:]
        return [each.permute(0, 3, 1, 2) if self._channels_last else each for each in features]

    def match_activations(self, keys: Iterable[str]) -> None:
        """Replace StarReLU by ReLU if the weights with these keys have none of its parameters.

        SurgeNetXL is a CAFormer that was trained so.
        """
        if not any(key.endswith(".act.scale") for key in keys):
            for name, layer in list(self.named_modules()):
                if isinstance(layer, StarReLU):
                    self.set_submodule(name, nn.ReLU())


def _match_activations(backbone: Backbone, state: dict[str, Tensor], *_: Any) -> None:
    if state:
        backbone.match_activations(state)
