"""Building the network that a trial's parameters describe, and loading its backbone's weights."""

from functools import partial
from pathlib import Path
from typing import Any

import timm

from trocar_trainables.backbones.normalization import (
    Normalization,
    settle_normalization,
)
from trocar_trainables.backbones.pretrained import load_file, load_weights, with_weights_tag
from trocar_trainables.backbones.weight_files import WeightsFile
from trocar_trainables.errors import InputError
from trocar_trainables.segmentation import migrations
from trocar_trainables.segmentation.models.backbones import LEVELS, Backbone, Layout, padded_size
from trocar_trainables.segmentation.models.network import Network
from trocar_trainables.segmentation.models.parent import Parent
from trocar_trainables.segmentation.params import SegmentationParams

_MULTIPLE = 32
"""Strided layers stay aligned on sides that are multiples of this."""


def build_network(
    params: SegmentationParams, classes: int, size: tuple[int, int], layout: Layout | None = None
) -> Network:
    """Untrained, for images of this width and height. Given a `layout`, it gets no backbone."""
    backbone = None
    if layout is None:
        backbone = build_backbone(params, size)
        layout = backbone.layout
    neck = params.neck.model_dump() if params.neck else None
    return Network(backbone, layout, neck, partial(params.head.build, classes=classes), size)


def preferred_stride(params: SegmentationParams) -> int:
    """The output stride that is asked for, or else the one that the head was designed for."""
    return params.output_stride or getattr(params.head.target, "output_stride", 32)


def build_backbone(params: SegmentationParams, size: tuple[int, int]) -> Backbone:
    backbone = _at_stride(params, size, preferred_stride(params))
    layout = backbone.layout
    if not layout.is_plain:
        return backbone
    # Only the model itself tells its patch size and depth, so a plain one is built twice.
    multiple, options = params.pad_to or layout.strides[0], dict(layout.options)
    if "img_size" in options:
        options["img_size"] = padded_size(size, multiple)[::-1]
    if params.neck:
        depth = len(backbone.model.feature_info.info)
        blocks = {-(-depth * level // LEVELS) - 1 for level in range(1, LEVELS + 1)}
        options["out_indices"] = sorted(blocks)
    del backbone
    return Backbone(layout.name, options, multiple)


def _at_stride(params: SegmentationParams, size: tuple[int, int], stride: int) -> Backbone:
    """A model that cannot dilate falls back on stride 32, unless the stride was asked for."""
    name, multiple = with_weights_tag(params.backbone), params.pad_to or _MULTIPLE
    options: dict[str, Any] = {"features_only": True}
    if name.startswith("hrnet"):
        # HRNetV2 uses the branches themselves, without the classifier's widening.
        options["feature_location"] = ""
    if getattr(timm.get_pretrained_cfg(name), "fixed_input_size", False):
        options["img_size"] = padded_size(size, multiple)[::-1]
    if stride != 32:
        options["output_stride"] = stride
    try:
        return Backbone(name, options, multiple)
    except (AssertionError, AttributeError, RuntimeError, TypeError) as error:
        if stride != 32 and params.output_stride is None:
            return _at_stride(params, size, 32)
        raise InputError(
            f"params.backbone: {name} gives no feature maps at output stride {stride} "
            f"({error!r}). Choose another backbone, or leave params.output_stride out."
        ) from error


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
        setting = migrations.timm_or_endovit(params.backbone, weights)
    return settle_normalization(setting, params.backbone, weights, "params")
