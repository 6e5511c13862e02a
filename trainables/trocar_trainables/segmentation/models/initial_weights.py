"""Giving a backbone the weights and the input normalisation that training starts from."""

from pathlib import Path

import torch

from trocar_trainables.common.pretrained import load_file, load_weights
from trocar_trainables.common.weight_files import WeightsFile
from trocar_trainables.errors import InputError
from trocar_trainables.segmentation.models.backbones import Backbone
from trocar_trainables.segmentation.models.parent import Parent
from trocar_trainables.segmentation.params import Normalization, SegmentationParams

_NAMED = {
    "imagenet": Normalization(mean=(0.485, 0.456, 0.406), std=(0.229, 0.224, 0.225)),
    "endovit": Normalization(mean=(0.3464, 0.2280, 0.2228), std=(0.2520, 0.2128, 0.2093)),
}
_ENDOVIT = "vit_base_patch16_224"


def load_backbone(backbone: Backbone, params: SegmentationParams) -> None:
    """Raises `InputError` if `params.weights` cannot be had, or do not fit."""
    name, weights, chosen = backbone.layout.name, params.weights, params.normalization
    options = {k: v for k, v in backbone.layout.options.items() if k != "output_stride"}
    if parent := Parent.at(weights):
        parent.fill_backbone(backbone)
    elif isinstance(weights, Path):
        file = WeightsFile.read(weights)
        backbone.match_activations(file.tensors)
        load_file(backbone.model, name, file, **options)
        if chosen is None and name == _ENDOVIT and file.nesting == ("model",):
            chosen = _require_endovit(weights)
    else:
        load_weights(backbone.model, name, weights, **options)
    if chosen and chosen != "timm":
        values = _NAMED[chosen] if isinstance(chosen, str) else chosen
        backbone.mean.copy_(torch.tensor(values.mean).view(1, 3, 1, 1))
        backbone.std.copy_(torch.tensor(values.std).view(1, 3, 1, 1))


def _require_endovit(path: Path) -> Normalization:
    """EndoViT's file is laid out as MAE's and DeiT's are, so only its name tells them apart."""
    if "endovit" in "/".join(path.parts[-4:]).lower():
        return _NAMED["endovit"]
    raise InputError(
        f"{path}: this could be EndoViT, or an ImageNet model such as MAE, and they normalise "
        "frames differently. Set params.normalization to endovit, imagenet, timm or {mean, std}."
    )
