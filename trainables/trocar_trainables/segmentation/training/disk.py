"""Estimating what a trial writes, without training and without its weights."""

from collections.abc import Iterable

import torch
from torch import Tensor, nn

from trocar_trainables.hashing import digest
from trocar_trainables.pipeline import DiskUse
from trocar_trainables.segmentation.data.dataset import Dataset
from trocar_trainables.segmentation.data.frame_cache import cache_use
from trocar_trainables.segmentation.models.assembly import build_network
from trocar_trainables.segmentation.models.frozen import backbone_key
from trocar_trainables.segmentation.models.network import Network
from trocar_trainables.segmentation.params import SegmentationParams
from trocar_trainables.segmentation.training.features import bytes_per_frame, views
from trocar_trainables.segmentation.training.trainer import freeze_and_scale

_TENSOR_OVERHEAD = 300
"""About the bytes that `torch.save` adds to each tensor."""


def estimate_disk_use(
    params: SegmentationParams, dataset: Dataset, size: tuple[int, int]
) -> DiskUse:
    network, loss = _shapes_only(params, dataset, size)
    cache = cache_use(dataset, "train", size) | cache_use(dataset, "val", size)
    if params.is_frozen and network.backbone:
        # Checkpoints only link to the backbone's weights.
        key = digest(backbone_key(params, size))
        cache[f"backbone/{key}"] = _bytes(network.backbone.state_dict().values())
        frame = bytes_per_frame(network.layout, size)
        for view in views(dataset, params.augmentation.flip):
            cache[f"features/{key}-{view.split}-{view.flipped}"] = len(view.images) * frame
        network.backbone = None
    freeze_and_scale(network, params)
    weights = _bytes(network.state_dict().values()) * (2 if params.ema else 1)
    trained = [each for part in (network, loss) for each in part.parameters() if each.requires_grad]
    # SGD keeps a momentum for each weight. Adam keeps two moments, and a step for each tensor.
    optimizer = _bytes(trained)
    if params.optimizer.name != "sgd":
        optimizer = 2 * optimizer + _TENSOR_OVERHEAD * len(trained)
    return DiskUse(weights + _bytes(loss.state_dict().values()) + optimizer, cache)


def _shapes_only(
    params: SegmentationParams, dataset: Dataset, size: tuple[int, int]
) -> tuple[Network, nn.Module]:
    def build(device: str) -> tuple[Network, nn.Module]:
        with torch.device(device), torch.random.fork_rng(devices=[]):
            network = build_network(params, len(dataset.classes), size)
            return network, params.loss.create(dataset.class_pixels())

    try:
        return build("meta")  # Allocates nothing.
    except Exception:  # A constructor may need its tensors' values. A real fault is raised again.
        return build("cpu")


def _bytes(values: Iterable[object]) -> int:
    tensors = (each for each in values if isinstance(each, Tensor))
    return sum(each.nbytes + _TENSOR_OVERHEAD for each in tensors if not nn.parameter.is_lazy(each))
