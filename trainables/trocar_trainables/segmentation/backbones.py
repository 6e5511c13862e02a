"""timm models as feature extractors, and the weights that they start from."""

import pickle
import re
from pathlib import Path
from typing import Any

import timm
import torch
from huggingface_hub import try_to_load_from_cache
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor, nn

from trocar_trainables.errors import InputError

_LEVELS = 4
# DataParallel's prefix, and the query encoders of MoCo v2 and v3.
_WRAPPERS = re.compile(r"^(module\.)?(encoder_q\.|base_encoder\.)?")


def with_weights_tag(name: str) -> str:
    """The paper used torchvision's ImageNet weights, which are not timm's default."""
    tagged = f"{name}.tv_in1k"
    return tagged if tagged in timm.models.get_arch_pretrained_cfgs(name) else name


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

    def load_imagenet(self) -> None:
        # timm asks the hub even for weights that it has, which fails or stalls on closed networks.
        hub_id = self._config.hf_hub_id
        cached = hub_id and try_to_load_from_cache(hub_id, "model.safetensors")
        overlay = {"file": cached} if isinstance(cached, str) else None
        try:
            donor = timm.create_model(
                self._name, pretrained=True, pretrained_cfg_overlay=overlay, **self._options
            )
        except Exception as error:  # The hub's client raises the errors of its HTTP library.
            raise InputError(
                f"params.weights: cannot get ImageNet weights for {self._name} ({error}). "
                "Download them where there is a network and name the file, or use `none`."
            ) from error
        self.model.load_state_dict(donor.state_dict())

    def load_file(self, path: Path) -> None:
        """Load a classifier's or MoCo's checkpoint, which must hold exactly this backbone."""
        # timm flattens `stages.0` to `stages_0` when it cuts a model down to its features.
        given = {
            _WRAPPERS.sub("", key).replace(".", "_"): each for key, each in _read(path).items()
        }
        state = self.model.state_dict()
        misfits = []
        for key, own in state.items():
            found = given.pop(key.removeprefix("model.").replace(".", "_"), None)
            if isinstance(found, Tensor) and found.shape == own.shape:
                state[key] = found
            elif not key.endswith("num_batches_tracked"):
                misfits.append(f"{key} is {'missing' if found is None else 'of another shape'}")
        # A deeper model of the same family has every key of a shallower one.
        parts = tuple(
            f"{name}_" for name, _ in getattr(self.model, "model", self.model).named_children()
        )
        misfits += [f"{key} is left over" for key in given if key.startswith(parts)]
        if misfits:
            raise InputError(
                f"{path}: does not fit {self._name}: {misfits[0]} ({len(misfits)} such tensors). "
                "Set params.backbone to the model that the file was saved from."
            )
        self.model.load_state_dict(state)


def _read(path: Path) -> dict[str, Any]:
    try:
        if path.suffix == ".safetensors":
            return load_file(path)
        content = torch.load(path, map_location="cpu", weights_only=True)
    except FileNotFoundError:
        raise InputError(
            f"{path}: no such file. Set params.weights to imagenet, none or a file."
        ) from None
    except (OSError, EOFError, LookupError, RuntimeError, SafetensorError, pickle.PickleError):
        content = None
    if not isinstance(content, dict):
        raise InputError(
            f"{path}: not a whole file of plain tensors; anything else could run code when "
            "loaded. Save the model's state_dict alone, or as safetensors."
        )
    nested = (content[key] for key in ("state_dict", "model") if isinstance(content.get(key), dict))
    return {str(key): each for key, each in next(nested, content).items()}
