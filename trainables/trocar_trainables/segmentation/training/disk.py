"""Estimating the size of a checkpoint without training."""

import torch
from torch import Tensor, nn

from trocar_trainables.segmentation.models.assembly import build_network
from trocar_trainables.segmentation.params import SegmentationParams

_TENSOR_OVERHEAD = 300
"""About the bytes that `torch.save` adds to each tensor."""


def checkpoint_bytes(params: SegmentationParams, classes: int, size: tuple[int, int]) -> int:
    """The weights, and for each trained one Adam's two moments and its step."""

    def build(device: str) -> nn.Module:
        with torch.device(device), torch.random.fork_rng(devices=[]):
            return nn.ModuleList(
                [build_network(params, classes, size), params.loss.create(classes)]
            )

    try:
        parts = build("meta")  # Allocates nothing.
    except Exception:  # A constructor may need its tensors' values. A real fault is raised again.
        parts = build("cpu")
    saved = [each for each in parts.state_dict(keep_vars=True).values() if isinstance(each, Tensor)]
    return sum(
        3 * (each.nbytes + _TENSOR_OVERHEAD) + _TENSOR_OVERHEAD
        if each.requires_grad
        else each.nbytes + _TENSOR_OVERHEAD
        for each in saved
        if not nn.parameter.is_lazy(each)
    )
