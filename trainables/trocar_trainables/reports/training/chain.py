"""The cached stages that come before a trial's own epochs: features → source captioner."""

from functools import cached_property
from pathlib import Path

import torch
from safetensors.torch import load_file
from torch import Tensor

from trocar_trainables.errors import InputError
from trocar_trainables.hashing import digest
from trocar_trainables.pipeline import Context, DiskUse
from trocar_trainables.reports.data.dataset import Dataset
from trocar_trainables.reports.data.precomputed import most_regions
from trocar_trainables.reports.neighbours import Persistence
from trocar_trainables.reports.params import ReportsParams
from trocar_trainables.reports.portable.captioner import Captioner, Sizes
from trocar_trainables.reports.portable.generator import ARCHITECTURES, CaptionGenerator
from trocar_trainables.reports.training.boxes import BoxFeatures
from trocar_trainables.reports.training.cache import (
    DataCache,
    count_bytes,
    save_weights,
    train_resumably,
)
from trocar_trainables.reports.training.captioner import Adversary, CaptionTraining
from trocar_trainables.reports.training.patches import PatchFeatures
from trocar_trainables.training.seeds import seed_everything

_ADAM_COPIES = 3
"""The weights, and two moments of each."""


def _require_fit(params: ReportsParams, dataset: Dataset) -> None:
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
    """A trial's parameters, context and data. Each stage is built when it is first needed."""

    def __init__(self, params: ReportsParams, context: Context, dataset: Dataset) -> None:
        _require_fit(params, dataset)
        self.params, self.context, self.dataset = params, context, dataset
        self.cache = DataCache(context, dataset)
        self.features = self.open_features()

    def open_features(self, kept: Path | None = None) -> BoxFeatures | PatchFeatures:
        """With `kept`, those of the encoder in a checkpoint, which may be deleted afterwards."""
        if self.params.reads_patches:
            return PatchFeatures(self.params.regions, self.cache, kept)
        return BoxFeatures(self.params.extractor, self.cache, kept)

    def regions(self, split: str, domain: str | None = None) -> list[Tensor]:
        """The regions or patches of each frame that `Dataset.select` gives."""
        return [
            features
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
        seed_everything(self.context.seed, "captioner")
        captioner = self._new_captioner(feature_width).to(self.context.device)
        kept = settings.max_regions if settings.drop_regions else None
        limits = kept, decoding.beam_size, decoding.max_length
        return CaptionTraining(
            CaptionGenerator(captioner, self.dataset.vocabulary, *limits),
            domain,
            self.dataset.select("train"),
            lambda: self.regions("train"),
            self.params,
            self.context,
        )

    def source_weights(self) -> dict[str, Tensor]:
        """The captioner after its last source epoch."""

        def build(folder: Path) -> None:
            training = self.new_training("source", self.feature_width)
            train_resumably(training, "source captioner", self.params.captioner.epochs, folder)
            save_weights(training.generator.captioner, folder / "captioner.safetensors")

        key = [self.features.key, self.params.captioner_in_effect(), self.context.seed]
        return load_file(self.cache.stage("captioner", key, build) / "captioner.safetensors")

    def estimate_disk_use(self, domain: str) -> DiskUse:
        """Without training. `domain` is the one that the trial's own epochs train on."""
        params, settings = self.params, self.params.captioner
        # A checkpoint holds hard links to the encoder, so that counts only in the cache.
        cache, encoder, width = self.features.estimate_disk_use()
        with torch.device("meta"):
            captioner = self._new_captioner(width)
            trained = count_bytes(captioner)
            if domain == "source" and settings.adversary != "none":
                frames = self.dataset.select("train")
                trained += count_bytes(Adversary(settings, captioner.levels, frames))
        if domain == "target" and params.adaptation.method == "fine_tune":
            key = digest([encoder, params.captioner_in_effect(), self.context.seed])
            cache[f"captioner {key}"] = count_bytes(captioner)
        return DiskUse(_ADAM_COPIES * trained, cache)

    def _new_captioner(self, feature_width: int) -> Captioner:
        settings = self.params.captioner
        sizes = Sizes(
            features=feature_width,
            words=len(self.dataset.vocabulary.words),
            width=settings.width,
            layers=settings.layers,
            heads=settings.heads,
            feed_forward=settings.feed_forward,
            memory_slots=settings.memory_slots,
            dropout=settings.dropout,
            cbs=settings.cbs.enabled,
            top_patches=self.params.regions.top_patches if self.params.reads_patches else 0,
        )
        return ARCHITECTURES[settings.architecture](sizes)
