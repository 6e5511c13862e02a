"""The features of annotated regions: crops → extractor → features, unless they are precomputed."""

import functools
import hashlib
import inspect
import json
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors.torch import load_file
from torch import Tensor, nn

from trocar_trainables.backbones.pretrained import load_weights
from trocar_trainables.errors import InputError
from trocar_trainables.hashing import digest
from trocar_trainables.media.images import read_frame
from trocar_trainables.progress import progress
from trocar_trainables.reports.data.precomputed import read_features
from trocar_trainables.reports.metrics.calibration import score_calibration
from trocar_trainables.reports.params import Extractor
from trocar_trainables.reports.portable.encoders import Encoder, cut_crops
from trocar_trainables.reports.training.cache import (
    ENCODER_FILE,
    DataCache,
    count_bytes,
    save_tensors,
    save_weights,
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

_CHECKSUM, _CROPS, _HEAD = "checksum", "crops.npy", "head.safetensors"
_PROJECTION = 128


class BoxFeatures:
    """Each stage is built when it is first needed. `kept` is a folder that `keep` has filled."""

    def __init__(self, settings: Extractor, cache: DataCache, kept: Path | None) -> None:
        self._settings, self._cache = settings, cache
        self._context, self._dataset = cache.context, cache.dataset
        if kept and not self._dataset.precomputed:
            checksum = (kept / _CHECKSUM).read_text()
            self._extractor = cache.stage("restored", checksum, lambda new: link_files(kept, new))

    @cached_property
    def key(self) -> Any:
        """Differs for features that differ, on one data set."""
        if self._dataset.precomputed:
            return None
        return [self._extractor_key, (self._extractor / _CHECKSUM).read_text()]

    @cached_property
    def frames(self) -> list[Tensor]:
        """For each of the data's searched frames, its regions × features."""
        counts = json.loads((self._features / "features.json").read_bytes())["counts"]
        features = load_file(self._features / "features.safetensors")["features"]
        return list(features.to(self._context.device).split(counts))

    @cached_property
    def scores(self) -> dict[str, float]:
        """The extractor's metrics."""
        return dict(json.loads((self._features / "features.json").read_bytes())["scores"])

    def keep(self, folder: Path) -> None:
        """Put the encoder into a checkpoint, since a GPU never trains the same one twice."""
        if not self._dataset.precomputed:
            link_files(self._extractor, folder)

    def encoder(self) -> tuple[Encoder | None, dict[str, Any]]:
        """The network, and the entries of an export's `networks.json` that rebuild it."""
        arguments = None if self._dataset.precomputed else self._settings.architecture
        recipe = {"encoder": arguments, "crop_size": self._settings.crop_size}
        return self._load_encoder() if arguments else None, recipe

    def estimate_disk_use(self) -> tuple[dict[str, int], str, int]:
        """The bytes of each stage, a name for the encoder, and the number of its features."""
        frames, size = self._dataset.searched, self._settings.crop_size
        if self._dataset.precomputed:
            first = read_features(frames[0].path)
            cache = {"features precomputed": len(frames) * first.nbytes}
            return cache, "precomputed", first.shape[1]
        name = digest([self._settings.in_effect(), self._context.seed])
        weights, width = _measure_encoder(**self._settings.architecture)
        regions = sum(len(frame.boxes) for frame in frames)
        cache = {
            f"crops {size}": regions * 3 * size**2,
            f"extractor {name}": weights,
            f"features {name}": regions * width * torch.float.itemsize,
        }
        return cache, name, width

    def _load_encoder(self) -> Encoder:
        encoder = Encoder(**self._settings.architecture)
        encoder.load_state_dict(load_file(self._extractor / ENCODER_FILE))
        return encoder.to(self._context.device)

    @cached_property
    def _crops(self) -> Tensor:
        """Regions × RGB × size × size, in a file that a node's trials map and so share."""
        folder = self._cache.stage("crops", self._settings.crop_size, self._write_crops)
        return torch.from_numpy(np.load(folder / _CROPS, "c"))

    def _write_crops(self, folder: Path) -> None:
        """A memory map is avoided here, since a full disk would raise SIGBUS."""
        frames, size = self._dataset.searched, self._settings.crop_size
        shape = sum(len(frame.boxes) for frame in frames), 3, size, size
        header = {"descr": "|u1", "fortran_order": False, "shape": shape}
        try:
            with (folder / _CROPS).open("wb") as file:
                np.lib.format.write_array_header_1_0(file, header)
                for frame in progress(frames, "Cutting crops from frames"):
                    file.write(cut_crops(read_frame(frame.path), frame.boxes, size).tobytes())
                    self._context.heartbeat()
        except OSError:
            # The part that was written is of no use, and would keep the disk full.
            (folder / _CROPS).unlink(missing_ok=True)
            raise

    @cached_property
    def _extractor_key(self) -> dict[str, Any]:
        return self._settings.in_effect() | {
            "seed": self._context.seed,
            "weights": self._cache.weights_key(self._settings.weights, "extractor"),
        }

    @cached_property
    def _extractor(self) -> Path:
        return self._cache.stage("extractor", self._extractor_key, self._train_extractor)

    def _train_extractor(self, folder: Path) -> None:
        settings, context, crops = self._settings, self._context, self._crops
        seed_everything(context.seed, "extractor")
        encoder, width = _initial_encoder(settings)
        if settings.method != "frozen":
            head: nn.Module = nn.Linear(width, len(self._dataset.classes))
            if settings.loss == "supcon":
                head = nn.Sequential(
                    nn.Linear(width, width), nn.ReLU(), nn.Linear(width, _PROJECTION)
                )
            network = nn.Sequential(encoder, head)
            network.to(context.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
            training = IncrementalTraining(network, crops, self._dataset, settings, context)
            train_resumably(training, "extractor", len(training.epochs), folder)
            if settings.loss == "cross_entropy":
                save_weights(head, folder / _HEAD)
        save_weights(encoder, folder / ENCODER_FILE)
        checksum = hashlib.sha256((folder / ENCODER_FILE).read_bytes()).hexdigest()
        (folder / _CHECKSUM).write_text(checksum)

    @cached_property
    def _features(self) -> Path:
        return self._cache.stage("features", self.key, self._write_features)

    def _write_features(self, folder: Path) -> None:
        frames = self._dataset.searched
        if self._dataset.precomputed:
            regions = [torch.from_numpy(read_features(frame.path)) for frame in frames]
            features, counts, scores = torch.cat(regions), [len(r) for r in regions], {}
        else:
            features = self._load_encoder().embed(self._crops, self._context.heartbeat)
            counts, scores = [len(frame.boxes) for frame in frames], self._score(features)
        save_tensors({"features": features}, folder / "features.safetensors")
        (folder / "features.json").write_text(json.dumps({"counts": counts, "scores": scores}))

    def _score(self, features: Tensor) -> dict[str, float]:
        """Classify the validation regions, with a new linear head where training made none."""
        settings, context, dataset = self._settings, self._context, self._dataset
        seed_everything(context.seed, "classifier")
        head = nn.Linear(features.shape[1], len(dataset.classes)).to(context.device)
        if (self._extractor / _HEAD).exists():
            head.load_state_dict(load_file(self._extractor / _HEAD))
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


@functools.cache
def _measure_encoder(**architecture: Any) -> tuple[int, int]:
    """The extractor's size in bytes, and the number of features that it gives."""
    encoder = Encoder(**architecture)
    width = encoder.backbone.head_hidden_size
    assert isinstance(width, int)
    return count_bytes(encoder), width
