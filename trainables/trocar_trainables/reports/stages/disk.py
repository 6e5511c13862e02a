"""Estimating the bytes of a checkpoint and of each cached stage, without training."""

import functools

import torch
from torch import nn

from trocar_trainables.pipeline import Context, DiskUse
from trocar_trainables.reports.captioner.adversary import Adversary
from trocar_trainables.reports.data.precomputed import read_features
from trocar_trainables.reports.data.reading import read_dataset
from trocar_trainables.reports.params import ReportsParams
from trocar_trainables.reports.portable.encoder import Encoder
from trocar_trainables.reports.portable.generator import ARCHITECTURES
from trocar_trainables.reports.stages.chain import captioner_sizes
from trocar_trainables.support.hashing import digest

_FLOAT_BYTES = 4
_ADAM_COPIES = 3
"""The weights, and two moments of each."""


def estimate_disk_use(params: ReportsParams, context: Context, domain: str) -> DiskUse:
    """`domain` is the one that the trial's own epochs train on."""
    dataset = read_dataset(context.data, context.cache, context.heartbeat)
    frames, settings, cache = dataset.searched, params.captioner, {}
    if dataset.precomputed:
        extractor = "precomputed"
        first = read_features(frames[0].path)
        regions, width = len(frames) * len(first), first.shape[1]
    else:
        extractor = digest([params.extractor.in_effect(), context.seed])
        regions, size = sum(len(frame.boxes) for frame in frames), params.extractor.crop_size
        cache[f"crops {size}"] = regions * 3 * size**2
        # Checkpoints hold hard links to the extractor, so it counts only here.
        cache[f"extractor {extractor}"], width = _measure_encoder(**params.extractor.architecture)
    cache[f"features {extractor}"] = regions * width * _FLOAT_BYTES

    with torch.device("meta"):
        captioner = ARCHITECTURES[settings.architecture](captioner_sizes(settings, dataset, width))
        trained = _bytes(captioner)
        if domain == "source" and settings.adversary != "none":
            trained += _bytes(Adversary(settings, captioner.levels))
    if domain == "target" and params.adaptation.method == "fine_tune":
        key = digest([extractor, settings.in_effect(), context.seed])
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
