"""The segmentation pipeline."""

import math
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from trocar_trainables.common.precision import Precision, fused_adam
from trocar_trainables.common.seeds import derive_seed, seed_everything
from trocar_trainables.errors import InputError
from trocar_trainables.pipeline import Context, DataSummary, DiskUse, Evaluation, Split
from trocar_trainables.segmentation.data.dataset import Dataset, load_dataset
from trocar_trainables.segmentation.data.frame_cache import Batch, FrameStore, cache_use
from trocar_trainables.segmentation.data.settings import SegmentationData
from trocar_trainables.segmentation.data.summary import summarize
from trocar_trainables.segmentation.inference import exporting
from trocar_trainables.segmentation.inference.architecture import describe_network
from trocar_trainables.segmentation.inference.onnx_export import write_onnx
from trocar_trainables.segmentation.inference.prediction import write_predictions
from trocar_trainables.segmentation.metrics.evaluation import evaluate_export
from trocar_trainables.segmentation.metrics.illustration import write_illustrations
from trocar_trainables.segmentation.metrics.iou import iou_metrics, scored_iou
from trocar_trainables.segmentation.metrics.latency import shared_latency, version_1_latency
from trocar_trainables.segmentation.models.assembly import build_network, load_backbone
from trocar_trainables.segmentation.models.convolutions import speed_up_convolutions
from trocar_trainables.segmentation.models.network import to_images
from trocar_trainables.segmentation.params import SMALLEST_SIDE, SegmentationParams
from trocar_trainables.segmentation.training import epochs
from trocar_trainables.segmentation.training.augment import augment
from trocar_trainables.segmentation.training.disk import checkpoint_bytes

_CHECKPOINT = "checkpoint.pt"


class Segmentation:
    Params = SegmentationParams
    Data = SegmentationData
    metrics = {
        "val/miou": "max",
        "val/miou/*": "max",
        "val/iou/*": "max",
        "val/loss": "min",
        "train/loss": "min",
        "latency_ms": "min",
    }
    metrics_version = 2
    exclusive_metrics = ("latency_ms",)
    class_metrics = ("val/iou/*",)
    required_files = ("weights",)
    max_gpus = 1
    ensemble_by = "head"

    def __init__(self, params: SegmentationParams, context: Context) -> None:
        self._params = params
        self._context = context
        self._device = torch.device(context.device)
        self._dataset = load_dataset(context.data, context.cache, context.heartbeat)
        pixels = self._dataset.pixels("train")
        if len(pixels) < params.batch_size:
            raise InputError(
                f"params.batch_size: {params.batch_size} is more than the {len(pixels)} training "
                "frames. Lower it."
            )
        classes = len(self._dataset.classes)
        if self._device.type == "cuda":
            torch.backends.cudnn.benchmark = True

        seed_everything(context.seed, "start")
        self.network = build_network(params, classes, _input_size(params, self._dataset))
        self.network.to(self._device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        speed_up_convolutions(self.network)
        self._loss = params.loss.create(classes).to(self._device)
        self._optimizer = fused_adam([*self.network.parameters(), *self._loss.parameters()])
        self._precision = Precision(self._device)
        self._sampler = params.sampler.build(pixels=pixels, batch_size=params.batch_size)
        self._schedule = params.schedule.build(epochs=context.epochs)
        self._metrics_version = context.metrics_version or self.metrics_version
        self._epoch = 0
        self._has_weights = False
        self._latency: float | None = None
        self._validation: epochs.Validation | None = None
        self._stores: dict[str, FrameStore] = {}

    @classmethod
    def inspect(cls, data: SegmentationData, cache: Path) -> DataSummary:
        return summarize(load_dataset(data, cache))

    @classmethod
    def disk_use(cls, params: SegmentationParams, context: Context) -> DiskUse:
        dataset = load_dataset(context.data, context.cache, context.heartbeat)
        size = _input_size(params, dataset)
        return DiskUse(
            checkpoint_bytes(params, len(dataset.classes), size),
            cache_use(dataset, "train", size) | cache_use(dataset, "val", size),
        )

    def step(self) -> dict[str, float]:
        self._ensure_weights()
        seed_everything(self._context.seed, "epoch", self._epoch)
        for group in self._optimizer.param_groups:
            group["lr"] = self._params.learning_rate * self._schedule(self._epoch)
        observe = getattr(self._sampler, "observe", None)
        loss = epochs.train_epoch(
            self.network,
            self._loss,
            self._optimizer,
            self._precision,
            self._training_batches(),
            observe and epochs.Feedback(observe),
        )
        self._epoch += 1
        self._validation = validation = self._validate()
        iou = scored_iou(validation.confusion, self._context.metrics_version)
        scores = iou_metrics(iou, self._dataset.names, self._dataset.groups(), "val")
        if not math.isfinite(loss + validation.loss):
            scores = dict.fromkeys(scores, math.nan)
        if "latency_ms" in self._context.required_metrics:
            self._latency = scores["latency_ms"] = self._latency or self._measure_latency()
        return {"train/loss": loss, "val/loss": validation.loss, **scores}

    def save(self, directory: Path) -> None:
        self._ensure_weights()
        state = {name: part.state_dict() for name, part in self._stateful().items()}
        state |= {"epoch": self._epoch, "latency": self._latency}
        state["metrics_version"] = self._metrics_version
        torch.save(state, directory / _CHECKPOINT)

    def load(self, directory: Path) -> None:
        state = torch.load(directory / _CHECKPOINT, map_location="cpu", weights_only=True)
        for name, part in self._stateful().items():
            part.load_state_dict(state[name])
        self._epoch = state["epoch"]
        same_definition = state.get("metrics_version", 1) == self._metrics_version
        self._latency = state["latency"] if same_definition else None
        self._has_weights = True
        self._validation = None

    def illustrate(self, directory: Path) -> None:
        def segment(rows: Sequence[int]) -> Iterator[tuple[Tensor, Tensor, Tensor]]:
            for batch in self._in_order(rows):
                logits = epochs.infer(self.network, self._precision, batch.frames)
                yield from zip(batch.frames, batch.truths, logits, strict=True)

        self._ensure_weights()
        validation = self._validation or self._validate()
        iou = scored_iou(validation.confusion, self._context.metrics_version)
        write_illustrations(directory, self._dataset, validation, iou, segment)

    def export(self, directory: Path) -> None:
        self._ensure_weights()
        exporting.write_export(self.network, self._params.head, self._dataset, directory)

    @classmethod
    def evaluate(cls, export: Path, context: Context, split: Split) -> Evaluation | None:
        return evaluate_export(export, context, split)

    @classmethod
    def predict(cls, export: Path, source: Path, out: Path, masks: bool = False) -> list[Path]:
        return write_predictions(export, source, out, masks)

    @classmethod
    def ensemble(cls, exports: list[Path], directory: Path) -> None:
        """Write an export that averages the softmax outputs of these."""
        exporting.write_ensemble(exports, directory)

    @classmethod
    def to_onnx(cls, export: Path, file: Path) -> None:
        """Write an export as ONNX, once ONNX Runtime has given PyTorch's output from it."""
        write_onnx(export, file)

    def _ensure_weights(self) -> None:
        """Pretrained weights wait until now, since every leg but the first loads a checkpoint."""
        if not self._has_weights:
            load_backbone(self.network.backbone, self._params.weights)
            self._has_weights = True

    def _measure_latency(self) -> float:
        if self._metrics_version == 1:
            return version_1_latency(self.network, self._precision, self._device)
        architecture = describe_network(self.network, self._params.head, len(self._dataset.classes))
        return shared_latency(self.network, architecture, self._context)

    def _stateful(self) -> dict[str, Any]:
        parts = {
            "network": self.network,
            "loss": self._loss,
            "optimizer": self._optimizer,
            "precision": self._precision,
            "sampler": self._sampler,
            "schedule": self._schedule,
        }
        return {name: part for name, part in parts.items() if hasattr(part, "state_dict")}

    def _batches(self, split: str, draws: Iterable[Sequence[int]]) -> Iterator[Batch]:
        context = self._context
        if split not in self._stores:
            self._stores[split] = FrameStore(
                self._dataset, split, self.network.size, context.cache, context.heartbeat
            )
        for batch in self._stores[split].batches(draws, self._device):
            context.heartbeat()
            yield batch

    def _training_batches(self) -> Iterator[tuple[Tensor, Tensor]]:
        drawing, varying = (
            np.random.default_rng(derive_seed(self._context.seed, use, self._epoch))
            for use in ("sampler", "augmentation")
        )
        for batch in self._batches("train", self._sampler.batches(drawing)):
            images, labels = augment(
                to_images(batch.frames), batch.labels, self._params.augmentation, varying
            )
            yield images, labels.long()

    def _in_order(self, rows: Sequence[int]) -> Iterator[Batch]:
        size = self._params.batch_size
        return self._batches("val", (rows[i : i + size] for i in range(0, len(rows), size)))

    def _validate(self) -> epochs.Validation:
        batches = self._in_order(range(len(self._dataset.frames("val"))))
        return epochs.validate(self.network, self._loss, self._precision, batches)


def _input_size(params: SegmentationParams, dataset: Dataset) -> tuple[int, int]:
    width, height = params.resolution or dataset.commonest_size()
    return max(width, SMALLEST_SIDE), max(height, SMALLEST_SIDE)
