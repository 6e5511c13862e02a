"""Estimating the bytes of a checkpoint and of each cached stage, without training."""

import functools

import torch
from torch import nn

from trocar_trainables.hashing import digest
from trocar_trainables.pipeline import DiskUse
from trocar_trainables.reports.captioner.adversary import Adversary
from trocar_trainables.reports.data.dataset import Dataset
from trocar_trainables.reports.data.precomputed import read_features
from trocar_trainables.reports.params import ReportsParams
from trocar_trainables.reports.portable.encoder import Encoder
from trocar_trainables.reports.portable.generator import ARCHITECTURES
from trocar_trainables.reports.stages.chain import captioner_sizes, require_fit
from trocar_trainables.reports.stages.patch_features import plan_encoder

_FLOAT_BYTES, _HALF_BYTES = 4, 2
_ADAM_COPIES = 3
"""The weights, and two moments of each."""


def estimate_disk_use(params: ReportsParams, dataset: Dataset, seed: int, domain: str) -> DiskUse:
    """`domain` is the one that the trial's own epochs train on."""
    require_fit(params, dataset)
    frames, settings, cache = dataset.searched, params.captioner, {}
    # Checkpoints hold hard links to a backbone or an extractor, so those count only in the cache.
    if params.reads_patches:
        plan = plan_encoder(params.regions.backbone, params.regions.resolution)
        extractor, (patches, width) = digest([plan, str(params.regions.weights)]), plan["shape"]
        cache[f"backbone {extractor}"] = plan["bytes"]
        cache[f"patches {extractor}"] = len(frames) * patches * width * _HALF_BYTES
    elif dataset.precomputed:
        extractor = "precomputed"
        regions, width = read_features(frames[0].path).shape
        cache[f"features {extractor}"] = len(frames) * regions * width * _FLOAT_BYTES
    else:
        extractor = digest([params.extractor.in_effect(), seed])
        regions, size = sum(len(frame.boxes) for frame in frames), params.extractor.crop_size
        cache[f"crops {size}"] = regions * 3 * size**2
        cache[f"extractor {extractor}"], width = _measure_encoder(**params.extractor.architecture)
        cache[f"features {extractor}"] = regions * width * _FLOAT_BYTES

    with torch.device("meta"):
        captioner = ARCHITECTURES[settings.architecture](captioner_sizes(params, dataset, width))
        trained = _bytes(captioner)
        if domain == "source" and settings.adversary != "none":
            trained += _bytes(Adversary(settings, captioner.levels, dataset.select("train")))
    if domain == "target" and params.adaptation.method == "fine_tune":
        key = digest([extractor, params.captioner_in_effect(), seed])
        cache[f"captioner {key}"] = _bytes(captioner)
    return DiskUse(_ADAM_COPIES * trained, cache)


@functools.cache
def _measure_encoder(
    backbone: str, small_stem: bool, cbs: bool, normalize: bool
) -> tuple[int, int]:
    """The extractor's size in bytes, and the number of features that it gives."""
    encoder = Encoder(backbone, small_stem, cbs, normalize)
    width = encoder.backbone.head_hidden_size
    assert isinstance(width, int)
    return _bytes(encoder), width


def _bytes(network: nn.Module) -> int:
    return sum(tensor.nbytes for tensor in network.state_dict().values())
