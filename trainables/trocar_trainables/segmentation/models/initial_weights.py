"""Giving a backbone the weights and the input normalisation that training starts from."""

from pathlib import Path

from trocar_trainables.backbones.normalization import (
    ENDOVIT_BACKBONE,
    Normalization,
    settle_normalization,
)
from trocar_trainables.backbones.pretrained import load_file, load_weights
from trocar_trainables.backbones.weight_files import WeightsFile
from trocar_trainables.segmentation.models.backbones import Backbone
from trocar_trainables.segmentation.models.parent import Parent
from trocar_trainables.segmentation.params import SegmentationParams


def load_backbone(backbone: Backbone, params: SegmentationParams) -> None:
    """Raises `InputError` if `params.weights` cannot be had, or do not fit."""
    name, weights = backbone.layout.name, params.weights
    options = {k: v for k, v in backbone.layout.options.items() if k != "output_stride"}
    if parent := Parent.at(weights):
        parent.fill_backbone(backbone)
    elif isinstance(weights, Path):
        file = WeightsFile.read(weights)
        backbone.match_activations(file.tensors)
        load_file(backbone.model, name, file, **options)
    else:
        load_weights(backbone.model, name, weights, **options)
    if normalization := normalization_of(params):
        normalization.apply(backbone)


def normalization_of(params: SegmentationParams) -> Normalization | None:
    """See `settle_normalization`."""
    setting, weights = params.normalization, params.weights
    if setting == "timm_or_endovit":
        is_endovit = (
            params.backbone == ENDOVIT_BACKBONE
            and isinstance(weights, Path)
            and weights.is_file()
            and "endovit" in "/".join(weights.parts[-4:]).lower()
            and WeightsFile.read(weights).nesting == ("model",)
        )
        setting = "endovit" if is_endovit else "timm"
    return settle_normalization(setting, params.backbone, weights, "params")
