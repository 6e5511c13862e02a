"""The mean and standard deviation that a backbone's weights expect of their input."""

import json
import re
from contextlib import suppress
from pathlib import Path
from typing import Literal

import torch
from pydantic import PositiveFloat
from torch import nn

from trocar_trainables.errors import InputError
from trocar_trainables.settings import Fraction, Settings


class Normalization(Settings):
    """Of red, green and blue, on a scale from 0 to 1."""

    mean: tuple[Fraction, Fraction, Fraction]
    std: tuple[PositiveFloat, PositiveFloat, PositiveFloat]

    def apply(self, network: nn.Module) -> None:
        """Write it into the network's buffers, which every checkpoint and export then holds."""
        for name, values in self:
            buffer = network.get_buffer(name)
            buffer.copy_(torch.tensor(values).view_as(buffer))


NormalizationSetting = Literal["timm", "imagenet", "endovit"] | Normalization | None

ENDOVIT_BACKBONE = "vit_base_patch16_224"

_NAMED = {
    "imagenet": Normalization(mean=(0.485, 0.456, 0.406), std=(0.229, 0.224, 0.225)),
    "endovit": Normalization(mean=(0.3464, 0.2280, 0.2228), std=(0.2520, 0.2128, 0.2093)),
}
_HUB_FILES = ("model.safetensors", "pytorch_model.bin")
_MOCO = re.compile(r"moco_v[12]_\d+ep_pretrain\.pth\.tar")
"""The names that the segmentation paper's MoCo weights are published under."""
_SUFFIXES = (".bin", ".ckpt", ".pt", ".pth", ".safetensors", ".tar", ".torch")


def settle_normalization(
    setting: NormalizationSetting, backbone: str, weights: str | Path, section: str
) -> Normalization | None:
    """The user's setting, or else what is declared of a weights file.

    None leaves the network's own: timm's for the backbone, or a parent model's.

    Raises:
        InputError: Nothing settles it for a file. `section` is the key that holds the setting.
    """
    if setting:
        return _NAMED.get(setting) if isinstance(setting, str) else setting
    if not (isinstance(weights, Path) and weights.is_file()):
        return None
    architecture = backbone.partition(".")[0]
    declared = _declared(weights, architecture)
    if len(declared) == 1:
        return declared.pop()
    if not declared and architecture == ENDOVIT_BACKBONE and _is_named_endovit(weights):
        return _NAMED["endovit"]
    if not declared and _MOCO.fullmatch(weights.name):
        return _NAMED["imagenet"]
    cause = "the configs beside it disagree on" if declared else "it does not say"
    raise InputError(
        f"{weights}: {cause} how frames were normalised for these weights. Set "
        f"{section}.normalization to imagenet (for torchvision's, DINO's, MoCo's, MAE's and most "
        f"others), timm (for timm's own weights of {backbone}), endovit, or "
        "{mean: [R, G, B], std: [R, G, B]}."
    )


def _declared(weights: Path, architecture: str) -> set[Normalization]:
    """What the configs of timm and of Transformers say, unless they may be another file's."""
    others = (p for p in weights.parent.glob("[!.]*") if p != weights and p.suffix in _SUFFIXES)
    if weights.name not in _HUB_FILES and any(others):
        return set()
    found = set()
    # A file of one of these names may be missing, or belong to another program.
    unusable = (OSError, ValueError, LookupError, TypeError, AttributeError)
    with suppress(*unusable):
        config = json.loads(weights.with_name("config.json").read_bytes())
        if config.get("architecture", architecture) == architecture:
            config = config.get("pretrained_cfg", config)
            found.add(Normalization(mean=config["mean"], std=config["std"]))
    with suppress(*unusable):
        config = json.loads(weights.with_name("preprocessor_config.json").read_bytes())
        if config.get("do_normalize", True):
            found.add(Normalization(mean=config["image_mean"], std=config["image_std"]))
    return found


def _is_named_endovit(weights: Path) -> bool:
    """Whether it has a name that EndoViT is published under. Its tensors look like MAE's."""
    if weights.name in _HUB_FILES:
        folders = [folder.name.lower() for folder in weights.parents[:3]]
        return folders[0] == "endovit" or folders[-1] == "models--egeozsoy--endovit"
    return weights.stem.lower() in ("endovit", "endovit_spr", "endovit_atd", "endovit_seg")
