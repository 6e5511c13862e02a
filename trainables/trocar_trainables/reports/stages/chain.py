"""The cached stages that come before a trial's own epochs: features → source captioner."""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, Protocol

import torch
from safetensors.torch import load_file
from torch import Tensor, nn

from trocar_trainables.errors import InputError
from trocar_trainables.pipeline import Context
from trocar_trainables.reports.captioner.training import CaptionTraining
from trocar_trainables.reports.data.dataset import Dataset
from trocar_trainables.reports.data.precomputed import most_regions
from trocar_trainables.reports.extractor.building import save_weights
from trocar_trainables.reports.metrics.validation import Example
from trocar_trainables.reports.params import ReportsParams
from trocar_trainables.reports.portable.captioner import Sizes
from trocar_trainables.reports.portable.generator import ARCHITECTURES, CaptionGenerator
from trocar_trainables.reports.sequences.neighbours import Persistence
from trocar_trainables.reports.stages.box_features import BoxFeatures
from trocar_trainables.reports.stages.cache import DataCache
from trocar_trainables.reports.stages.patch_features import PatchFeatures
from trocar_trainables.reports.stages.resuming import forget_progress, train_resumably
from trocar_trainables.training.seeds import seed_everything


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
