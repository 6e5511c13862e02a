"""The features of annotated regions: crops → extractor → features, unless they are precomputed."""

import hashlib
import inspect
import json
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors.torch import load_file, save
from torch import Tensor, nn

from trocar_trainables.backbones.pretrained import load_weights
from trocar_trainables.errors import InputError
from trocar_trainables.hashing import hash_files
from trocar_trainables.media.images import read_frame
from trocar_trainables.pipeline import Context
from trocar_trainables.reports.data.dataset import Dataset, Frame
from trocar_trainables.reports.data.precomputed import read_features
from trocar_trainables.reports.metrics.calibration import score_calibration
from trocar_trainables.reports.params import Extractor
from trocar_trainables.reports.portable.encoders import Encoder, cut_crops
from trocar_trainables.reports.training.cache import (
    DataCache,
    forget_progress,
    train_or_diverge,
    train_resumably,
)
from trocar_trainables.reports.training.extractor import (
    IncrementalTraining,
    region_labels,
    region_rows,
)
from trocar_trainables.storage.files import link_files
from trocar_trainables.training.seeds import seed_everything

_CHECKSUM = "checksum"
_FILE = "crops.npy"
ENCODER_FILE = "encoder.safetensors"
HEAD_FILE = "head.safetensors"

_PROJECTION = 128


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


def write_crops(
    folder: Path, frames: Sequence[Frame], size: int, heartbeat: Callable[[], None]
) -> None:
    """Write all regions' crops. A memory map is avoided, since a full disk would raise SIGBUS."""
    shape = sum(len(frame.boxes) for frame in frames), 3, size, size
    header = {"descr": "|u1", "fortran_order": False, "shape": shape}
    try:
        with (folder / _FILE).open("wb") as file:
            np.lib.format.write_array_header_1_0(file, header)
            for frame in frames:
                file.write(cut_crops(read_frame(frame.path), frame.boxes, size).tobytes())
                heartbeat()
    except OSError:
        # The part that was written is of no use, and would keep the disk full.
        (folder / _FILE).unlink(missing_ok=True)
        raise


def read_crops(folder: Path) -> torch.Tensor:
    """Regions × RGB × size × size."""
    return torch.from_numpy(np.load(folder / _FILE, "c"))


def save_tensors(tensors: Mapping[str, Tensor], path: Path) -> None:
    # On a full disk, safetensors' own writer raises an error without the error number.
    path.write_bytes(save({name: tensor.cpu().contiguous() for name, tensor in tensors.items()}))


def save_weights(network: nn.Module, path: Path) -> None:
    save_tensors(network.state_dict(), path)


def load_encoder(settings: Extractor, folder: Path, device: str) -> Encoder:
    encoder = Encoder(**settings.architecture)
    encoder.load_state_dict(load_file(folder / ENCODER_FILE))
    return encoder.to(device)


def undo_zero_init_last(backbone: nn.Module) -> None:
    """Give the scale 1 to the last norm of each residual block, where timm starts it at 0.

    The result is that of timm's `zero_init_last=False`, which only some of its models accept.
    """
    if "zero_init_last" in inspect.signature(type(backbone)).parameters:
        for name, parameter in backbone.named_parameters():
            if name.endswith(".weight") and parameter.ndim == 1 and not parameter.any():
                nn.init.ones_(parameter)


def _initial_encoder(settings: Extractor) -> tuple[Encoder, int]:
    """The encoder before training, and the number of its features."""
    encoder = Encoder(**settings.architecture)
    if not settings.zero_init_last:
        undo_zero_init_last(encoder.backbone)
        # The authors draw the stem like the other convolutions. With `zero_init_last` it keeps
        # PyTorch's default, so that sweeps which began that way repeat their numbers.
        if settings.architecture["small_stem"]:
            stem = encoder.backbone.get_parameter("conv1.weight")
            nn.init.kaiming_normal_(stem, mode="fan_out", nonlinearity="relu")
    name = settings.architecture["backbone"]
    load_weights(encoder.backbone, name, settings.weights, num_classes=0)
    if normalization := settings.settled_normalization():
        normalization.apply(encoder)
    size = settings.crop_size
    try:
        return encoder, encoder.embed(torch.zeros(1, 3, size, size, dtype=torch.uint8)).shape[1]
    except (AssertionError, RuntimeError) as error:
        raise InputError(
            f"extractor.crop_size: {settings.backbone} cannot take crops of {size} pixels "
            f"({error}). Use the size that it was designed for."
        ) from error


def build_extractor(
    folder: Path, crops: Tensor, dataset: Dataset, settings: Extractor, context: Context
) -> None:
    seed_everything(context.seed, "extractor")
    encoder, width = _initial_encoder(settings)
    if settings.method != "frozen":
        head: nn.Module = nn.Linear(width, len(dataset.classes))
        if settings.loss == "supcon":
            head = nn.Sequential(nn.Linear(width, width), nn.ReLU(), nn.Linear(width, _PROJECTION))
        network = nn.Sequential(encoder, head)
        network.to(context.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        training = IncrementalTraining(network, crops, dataset, settings, context)
        train_resumably(training, "extractor", len(training.epochs), folder)
        if settings.loss == "cross_entropy":
            save_weights(head, folder / HEAD_FILE)
    save_weights(encoder, folder / ENCODER_FILE)
    forget_progress(folder)


def score_extractor(
    folder: Path, features: Tensor, dataset: Dataset, settings: Extractor, context: Context
) -> dict[str, float]:
    """Classify the validation regions, with a new linear head where training made none."""
    seed_everything(context.seed, "classifier")
    head = nn.Linear(features.shape[1], len(dataset.classes)).to(context.device)
    if (folder / HEAD_FILE).exists():
        head.load_state_dict(load_file(folder / HEAD_FILE))
    else:
        training = IncrementalTraining(head, features, dataset, settings, context)
        for _ in training.epochs:
            train_or_diverge(training, "linear classifier")

    rows, labels = region_rows(dataset, "val"), region_labels(dataset)
    rows = rows[labels[rows] >= 0]
    logits, labels = head(features).detach().cpu()[rows], labels[rows]
    old = len(dataset.old_classes)
    if settings.method == "plain":
        logits[:, old:] = -torch.inf
    right = (logits.argmax(1) == labels).double()
    groups = {"accuracy_old": right[labels < old], "accuracy_new": right[labels >= old]}
    scores = {name: hits.mean().item() for name, hits in groups.items() if len(hits)}
    if len(rows):
        scores |= score_calibration(logits.double().softmax(1).numpy(), labels.numpy())
    return {f"extractor/{name}": value for name, value in scores.items()}
