"""The cached stages that come before a trial's own epochs: features → source captioner."""

import functools
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, Protocol

import torch
from safetensors.torch import load_file
from torch import Tensor, nn

from trocar_trainables.errors import InputError
from trocar_trainables.hashing import digest
from trocar_trainables.pipeline import Context, DiskUse
from trocar_trainables.reports.data.dataset import Dataset
from trocar_trainables.reports.data.precomputed import most_regions, read_features
from trocar_trainables.reports.inference.neighbours import Persistence
from trocar_trainables.reports.metrics.validation import Example
from trocar_trainables.reports.params import ReportsParams
from trocar_trainables.reports.portable.captioner import Sizes
from trocar_trainables.reports.portable.encoders import Encoder
from trocar_trainables.reports.portable.generator import ARCHITECTURES, CaptionGenerator
from trocar_trainables.reports.training.boxes import BoxFeatures, save_weights
from trocar_trainables.reports.training.cache import DataCache, forget_progress, train_resumably
from trocar_trainables.reports.training.captioner import Adversary, CaptionTraining
from trocar_trainables.reports.training.patches import PatchFeatures, plan_encoder
from trocar_trainables.training.seeds import seed_everything

_FLOAT_BYTES, _HALF_BYTES = 4, 2
_ADAM_COPIES = 3
"""The weights, and two moments of each."""


class Features(Protocol):
    """What a captioner reads. Only `frames` and `scores` need the frames' features to be built."""

    @property
    def key(self) -> Any:
        """Differs for features that differ, on one data set."""

    @property
    def frames(self) -> Sequence[Tensor]:
        """For each of the data's searched frames, its regions or patches × features."""

    @property
    def scores(self) -> dict[str, float]:
        """The extractor's metrics."""

    def keep(self, folder: Path) -> None:
        """Put the encoder into a checkpoint, since a GPU never trains the same one twice."""

    def restored(self, folder: Path) -> "Features":
        """Those of a checkpoint's encoder. The cache links to it, as checkpoints do not last."""

    def encoder(self) -> tuple[nn.Module | None, dict[str, Any]]:
        """The network, and the entries of an export's `networks.json` that rebuild it."""


def require_fit(params: ReportsParams, dataset: Dataset) -> None:
    """Raise `InputError` if the data lacks what these parameters need."""
    if params.reads_patches and dataset.precomputed:
        raise InputError("params.regions: precomputed features have no patches. Use boxes.")
    if not params.reads_patches:
        dataset.require_boxes(dataset.searched)
        limit = None if params.captioner.drop_regions else params.captioner.max_regions
        if limit and (most := most_regions(dataset.searched)) > limit:
            raise InputError(
                f"params.captioner.max_regions is {limit}, and a frame has {most} regions. Leave "
                "it out to read them all, or set params.captioner.drop_regions=true to read only "
                f"each frame's first {limit}."
            )
    needs_target = params.adaptation.method == "direct" or params.captioner.adversary != "none"
    if needs_target and "target" not in dataset.domains:
        raise InputError(
            "`adaptation.method: direct` and `captioner.adversary` need a target domain. List its "
            "sequences in data.target, or remove those parameters."
        )


class Chain:
    def __init__(self, params: ReportsParams, context: Context, dataset: Dataset) -> None:
        require_fit(params, dataset)
        self.params, self.context, self.dataset = params, context, dataset
        self.cache = DataCache(context, dataset)
        self.features: Features = (
            PatchFeatures(params.regions, self.cache)
            if params.reads_patches
            else BoxFeatures(params.extractor, self.cache)
        )

    def examples(self, split: str, domain: str | None = None) -> list[Example]:
        return [
            Example(frame, features)
            for frame, features in zip(self.dataset.searched, self.features.frames, strict=True)
            if frame.split == split and domain in (None, frame.domain)
        ]

    @cached_property
    def persistence(self) -> Persistence:
        return Persistence.learn(self.dataset.select("train"), self.params.neighbours)

    @property
    def feature_width(self) -> int:
        return self.features.frames[0].shape[1]

    def new_training(self, domain: str, feature_width: int) -> CaptionTraining:
        """An untrained captioner, set up to learn this domain. This builds no stage."""
        settings, decoding = self.params.captioner, self.params.decoding
        sizes = captioner_sizes(self.params, self.dataset, feature_width)
        seed_everything(self.context.seed, "captioner")
        captioner = ARCHITECTURES[settings.architecture](sizes).to(self.context.device)
        kept = settings.max_regions if settings.drop_regions else None
        limits = kept, decoding.beam_size, decoding.max_length
        return CaptionTraining(
            CaptionGenerator(captioner, self.dataset.vocabulary, *limits),
            domain,
            self.dataset.select("train"),
            lambda: [example.regions for example in self.examples("train")],
            self.params,
            self.context,
        )

    def source_weights(self) -> dict[str, torch.Tensor]:
        """The captioner after its last source epoch."""

        def build(folder: Path) -> None:
            training = self.new_training("source", self.feature_width)
            train_resumably(training, "source captioner", self.params.captioner.epochs, folder)
            save_weights(training.generator.captioner, folder / "captioner.safetensors")
            forget_progress(folder)

        key = [self.features.key, self.params.captioner_in_effect(), self.context.seed]
        return load_file(self.cache.stage("captioner", key, build) / "captioner.safetensors")


def captioner_sizes(params: ReportsParams, dataset: Dataset, feature_width: int) -> Sizes:
    settings = params.captioner
    return Sizes(
        features=feature_width,
        words=len(dataset.vocabulary.words),
        width=settings.width,
        layers=settings.layers,
        heads=settings.heads,
        feed_forward=settings.feed_forward,
        memory_slots=settings.memory_slots,
        dropout=settings.dropout,
        cbs=settings.cbs.enabled,
        top_patches=params.regions.top_patches if params.reads_patches else 0,
    )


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
