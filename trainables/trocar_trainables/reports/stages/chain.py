"""The cached stages that come before a trial's own epochs.

crops → extractor → features → source captioner. Each is built when it is first needed.
"""

import hashlib
import json
from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file

from trocar_trainables.common.seeds import seed_everything
from trocar_trainables.errors import InputError
from trocar_trainables.pipeline import Context
from trocar_trainables.reports.captioner.training import CaptionTraining, Example
from trocar_trainables.reports.data.precomputed import read_features
from trocar_trainables.reports.data.settings import Dataset
from trocar_trainables.reports.extractor.building import (
    ENCODER_FILE,
    build_extractor,
    load_encoder,
    save_tensors,
    save_weights,
    score_extractor,
)
from trocar_trainables.reports.extractor.crops import read_crops, write_crops
from trocar_trainables.reports.params import Captioning, ReportsParams
from trocar_trainables.reports.portable.captioner import Sizes
from trocar_trainables.reports.portable.generator import ARCHITECTURES, CaptionGenerator
from trocar_trainables.reports.stages.divergence import build_finite, require_finite
from trocar_trainables.reports.stages.resuming import forget_progress, train_resumably
from trocar_trainables.stages import stage
from trocar_trainables.support.files import link_files
from trocar_trainables.support.hashing import hash_files

_FORMAT = 1
_CHECKSUM = "checksum"


class Chain:
    def __init__(self, params: ReportsParams, context: Context, dataset: Dataset) -> None:
        self.params, self.context, self.dataset = params, context, dataset

    def stage(self, name: str, key: Any, build: Callable[[Path], None]) -> Path:
        """A stage that depends on this data and on `key`. Raises `DivergedError` if it diverged."""
        folder = stage(
            self.context.cache,
            f"reports-{name}",
            [_FORMAT, self.dataset.fingerprint, key],
            lambda draft: build_finite(draft, name, build),
            self.context.heartbeat,
        )
        # A cache that trocar 0.1.0 filled may hold a diverged stage.
        require_finite(folder, name)
        return folder

    @cached_property
    def _crops(self) -> torch.Tensor:
        size, frames = self.params.extractor.crop_size, self.dataset.searched
        beat = self.context.heartbeat
        return read_crops(
            self.stage("crops", size, lambda new: write_crops(new, frames, size, beat))
        )

    @cached_property
    def _extractor_key(self) -> dict[str, Any]:
        key = self.params.extractor.in_effect() | {"seed": self.context.seed}
        if isinstance(weights := self.params.extractor.weights, Path):
            if not weights.is_file():
                raise InputError(f"{weights}: no such file. Correct extractor.weights.")
            key["weights"] = hash_files([weights], self.context.cache)
        return key

    @cached_property
    def extractor(self) -> Path:
        """The folder of the trained extractor."""

        def build(folder: Path) -> None:
            build_extractor(folder, self._crops, self.dataset, self.params.extractor, self.context)
            checksum = hashlib.sha256((folder / ENCODER_FILE).read_bytes()).hexdigest()
            (folder / _CHECKSUM).write_text(checksum)

        return self.stage("extractor", self._extractor_key, build)

    def keep_extractor(self, folder: Path) -> None:
        """Put the extractor into a checkpoint, since a GPU never trains the same one twice."""
        link_files(self.extractor, folder)

    def with_extractor(self, folder: Path) -> "Chain":
        """The chain on a checkpoint's extractor, which it never trains."""
        chain = Chain(self.params, self.context, self.dataset)
        # The cache gets its own links to the files, because a later checkpoint replaces this one.
        checksum = (folder / _CHECKSUM).read_text()
        chain.extractor = self.stage("restored", checksum, lambda new: link_files(folder, new))
        return chain

    @cached_property
    def features_key(self) -> Any:
        if self.dataset.precomputed:
            return None
        return [self._extractor_key, (self.extractor / _CHECKSUM).read_text()]

    @cached_property
    def _features(self) -> Path:
        def build(folder: Path) -> None:
            settings, context, frames = self.params.extractor, self.context, self.dataset.searched
            if self.dataset.precomputed:
                regions = [torch.from_numpy(read_features(frame.path)) for frame in frames]
                features, counts, scores = torch.cat(regions), [len(r) for r in regions], {}
            else:
                encoder = load_encoder(settings, self.extractor, context.device)
                features = encoder.embed(self._crops, context.heartbeat)
                counts = [len(frame.boxes) for frame in frames]
                scores = score_extractor(self.extractor, features, self.dataset, settings, context)
            save_tensors({"features": features}, folder / "features.safetensors")
            (folder / "features.json").write_text(json.dumps({"counts": counts, "scores": scores}))

        return self.stage("features", self.features_key, build)

    @cached_property
    def extractor_scores(self) -> dict[str, float]:
        return dict(json.loads((self._features / "features.json").read_bytes())["scores"])

    @cached_property
    def _examples(self) -> list[Example]:
        counts = json.loads((self._features / "features.json").read_bytes())["counts"]
        features = load_file(self._features / "features.safetensors")["features"]
        regions = features.to(self.context.device).split(counts)
        return [Example(*pair) for pair in zip(self.dataset.searched, regions, strict=True)]

    def examples(self, split: str, domain: str | None = None) -> list[Example]:
        return [
            example
            for example in self._examples
            if example.frame.split == split and domain in (None, example.frame.domain)
        ]

    @property
    def feature_width(self) -> int:
        return self._examples[0].regions.shape[1]

    def new_training(self, domain: str, feature_width: int) -> CaptionTraining:
        """An untrained captioner, set up to learn this domain. This builds no stage."""
        settings = self.params.captioner
        sizes = captioner_sizes(settings, self.dataset, feature_width)
        seed_everything(self.context.seed, "captioner")
        captioner = ARCHITECTURES[settings.architecture](sizes).to(self.context.device)
        decoding = dict(self.params.decoding)
        generator = CaptionGenerator(
            captioner, self.dataset.vocabulary, settings.max_regions, **decoding
        )
        return CaptionTraining(
            generator,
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

        key = [self.features_key, self.params.captioner.in_effect(), self.context.seed]
        return load_file(self.stage("captioner", key, build) / "captioner.safetensors")


def captioner_sizes(settings: Captioning, dataset: Dataset, feature_width: int) -> Sizes:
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
    )
