"""Building the network that a trial's parameters describe."""

from typing import Any

import timm

from trocar_trainables.common.pretrained import Weights, load_weights, with_weights_tag
from trocar_trainables.errors import InputError
from trocar_trainables.segmentation.models.backbones import Backbone
from trocar_trainables.segmentation.models.network import Network, padded_size
from trocar_trainables.segmentation.params import SegmentationParams


def build_network(params: SegmentationParams, classes: int, size: tuple[int, int]) -> Network:
    """Randomly initialised, for images of `size`, which is width and height."""
    preferred_stride = getattr(params.head.target, "output_stride", 32)
    backbone = build_backbone(
        params.backbone, padded_size(size), params.output_stride, preferred_stride
    )
    head = params.head.build(channels=backbone.channels, strides=backbone.strides, classes=classes)
    return Network(backbone, head, size)


def build_backbone(
    name: str, size: tuple[int, int], output_stride: int | None, preferred_stride: int
) -> Backbone:
    """`preferred_stride` is used where `output_stride` is None and the model can dilate."""
    tagged, stride = with_weights_tag(name), output_stride or preferred_stride
    options: dict[str, Any] = {"features_only": True}
    if name.startswith("hrnet"):
        # HRNetV2 uses the branches themselves, without the classifier's widening.
        options["feature_location"] = ""
    if getattr(timm.get_pretrained_cfg(tagged), "fixed_input_size", False):
        options["img_size"] = (size[1], size[0])
    if stride != 32:
        options["output_stride"] = stride
    try:
        return Backbone(tagged, options)
    except (AssertionError, AttributeError, RuntimeError, TypeError) as error:
        if stride != 32 and output_stride is None:
            return build_backbone(name, size, 32, 32)
        raise InputError(
            f"params.backbone: {tagged} gives no feature maps at output stride {stride} "
            f"({error!r}). Choose another backbone, or leave params.output_stride out."
        ) from error


def load_backbone(backbone: Backbone, weights: Weights) -> None:
    options = {key: value for key, value in backbone.options.items() if key != "output_stride"}
    load_weights(backbone.model, backbone.name, weights, **options)
