"""The features of annotated regions: crops → extractor → features, unless they are precomputed."""

import hashlib
import json
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file
from torch import Tensor

from trocar_trainables.errors import InputError
from trocar_trainables.hashing import hash_files
from trocar_trainables.reports.data.precomputed import read_features
from trocar_trainables.reports.extractor.building import (
    ENCODER_FILE,
    build_extractor,
    load_encoder,
    save_tensors,
    score_extractor,
)
from trocar_trainables.reports.extractor.crops import read_crops, write_crops
from trocar_trainables.reports.params import Extractor
from trocar_trainables.reports.portable.encoder import Encoder
from trocar_trainables.reports.stages.cache import DataCache
from trocar_trainables.storage.files import link_files

_CHECKSUM = "checksum"


class BoxFeatures:
    """Each stage is built when it is first needed. See `Features` for the members."""

    def __init__(self, settings: Extractor, cache: DataCache) -> None:
        self._settings, self._cache = settings, cache
        self._context, self._dataset = cache.context, cache.dataset

    @cached_property
    def key(self) -> Any:
        if self._dataset.precomputed:
            return None
        return [self._extractor_key, (self._extractor / _CHECKSUM).read_text()]

    @cached_property
    def frames(self) -> list[Tensor]:
        counts = json.loads((self._features / "features.json").read_bytes())["counts"]
        features = load_file(self._features / "features.safetensors")["features"]
        return list(features.to(self._context.device).split(counts))

    @cached_property
    def scores(self) -> dict[str, float]:
        return dict(json.loads((self._features / "features.json").read_bytes())["scores"])

    def keep(self, folder: Path) -> None:
        if not self._dataset.precomputed:
            link_files(self._extractor, folder)

    def restored(self, folder: Path) -> "BoxFeatures":
        features = BoxFeatures(self._settings, self._cache)
        if not self._dataset.precomputed:
            checksum = (folder / _CHECKSUM).read_text()
            features._extractor = self._cache.stage(
                "restored", checksum, lambda new: link_files(folder, new)
            )
        return features

    def encoder(self) -> tuple[Encoder | None, dict[str, Any]]:
        settings, is_absent = self._settings, self._dataset.precomputed
        network = (
            None if is_absent else load_encoder(settings, self._extractor, self._context.device)
        )
        arguments = None if is_absent else settings.architecture
        return network, {"encoder": arguments, "crop_size": settings.crop_size}

    @cached_property
    def _crops(self) -> Tensor:
        size, frames = self._settings.crop_size, self._dataset.searched
        beat = self._context.heartbeat
        return read_crops(
            self._cache.stage("crops", size, lambda new: write_crops(new, frames, size, beat))
        )

    @cached_property
    def _extractor_key(self) -> dict[str, Any]:
        key = self._settings.in_effect() | {"seed": self._context.seed}
        if isinstance(weights := self._settings.weights, Path):
            if not weights.is_file():
                raise InputError(f"{weights}: no such file. Correct extractor.weights.")
            key["weights"] = hash_files([weights], self._context.cache)
        return key

    @cached_property
    def _extractor(self) -> Path:
        def build(folder: Path) -> None:
            build_extractor(folder, self._crops, self._dataset, self._settings, self._context)
            checksum = hashlib.sha256((folder / ENCODER_FILE).read_bytes()).hexdigest()
            (folder / _CHECKSUM).write_text(checksum)

        return self._cache.stage("extractor", self._extractor_key, build)

    @cached_property
    def _features(self) -> Path:
        def build(folder: Path) -> None:
            settings, context, dataset = self._settings, self._context, self._dataset
            if dataset.precomputed:
                regions = [torch.from_numpy(read_features(f.path)) for f in dataset.searched]
                features, counts, scores = torch.cat(regions), [len(r) for r in regions], {}
            else:
                encoder = load_encoder(settings, self._extractor, context.device)
                features = encoder.embed(self._crops, context.heartbeat)
                counts = [len(frame.boxes) for frame in dataset.searched]
                scores = score_extractor(self._extractor, features, dataset, settings, context)
            save_tensors({"features": features}, folder / "features.safetensors")
            (folder / "features.json").write_text(json.dumps({"counts": counts, "scores": scores}))

        return self._cache.stage("features", self.key, build)
