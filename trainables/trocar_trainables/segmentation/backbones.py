"""timm models as feature extractors."""

from typing import Any

import timm
import torch
from torch import Tensor, nn

from trocar_trainables.errors import InputError
from trocar_trainables.pretrained import Weights, load_weights, with_weights_tag

_LEVELS = 4


class Backbone(nn.Module):
    """Gives up to four feature maps, finest first, from images in [0, 1]."""

    mean: Tensor
    std: Tensor

    def __init__(
        self, name: str, size: tuple[int, int], output_stride: int | None, preferred_stride: int
    ) -> None:
        """`preferred_stride` is used where `output_stride` is None and the model can dilate."""
        super().__init__()
        self._name = with_weights_tag(name)
        self._config = timm.get_pretrained_cfg(self._name) or timm.models.PretrainedCfg()
        self._options: dict[str, Any] = {"features_only": True}
        if name.startswith("hrnet"):
            # HRNetV2 uses the branches themselves, without the classifier's widening.
            self._options["feature_location"] = ""
        if self._config.fixed_input_size:
            self._options["img_size"] = (size[1], size[0])
        self.model = self._create(output_stride or preferred_stride, bool(output_stride))
        self.channels: list[int] = self.model.feature_info.channels()[-_LEVELS:]
        self.strides: list[int] = self.model.feature_info.reduction()[-_LEVELS:]
        self._channels_last = getattr(self.model, "output_fmt", "NCHW") == "NHWC"
        for key in ("mean", "std"):
            self.register_buffer(key, torch.tensor(getattr(self._config, key)).view(1, 3, 1, 1))

    def _create(self, stride: int, required: bool) -> Any:
        dilation: dict[str, Any] = {"output_stride": stride} if stride != 32 else {}
        try:
            return timm.create_model(self._name, **self._options, **dilation)
        except (AssertionError, AttributeError, RuntimeError, TypeError) as error:
            if dilation and not required:
                return self._create(32, required=True)
            raise InputError(
                f"params.backbone: {self._name} gives no feature maps at output stride {stride} "
                f"({error!r}). Choose another backbone, or leave params.output_stride out."
            ) from error

    def forward(self, images: Tensor) -> list[Tensor]:
        features = self.model((images - self.mean) / self.std)[-_LEVELS:]
        return [each.permute(0, 3, 1, 2) if self._channels_last else each for each in features]

    def load(self, weights: Weights) -> None:
        load_weights(self.model, self._name, weights, **self._options)
