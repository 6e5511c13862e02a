"""The segmentation pipeline."""

import copy
import math
import sys
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from trocar_trainables.common.snapshots import snapshot
from trocar_trainables.errors import InputError
from trocar_trainables.pipeline import Context, DataSummary, DiskUse, Evaluation, Split, Video
from trocar_trainables.segmentation import migrations
from trocar_trainables.segmentation.checking import estimate_disk_use, scorable_metrics, summarize
from trocar_trainables.segmentation.data.dataset import load_dataset, recall_dataset
from trocar_trainables.segmentation.data.settings import SegmentationData
from trocar_trainables.segmentation.inference import exporting
from trocar_trainables.segmentation.inference.onnx_export import write_onnx
from trocar_trainables.segmentation.inference.prediction import write_predictions
from trocar_trainables.segmentation.metrics.evaluation import evaluate_export
from trocar_trainables.segmentation.metrics.frame_scores import FRAME_METRICS
from trocar_trainables.segmentation.metrics.latency import shared_latency
from trocar_trainables.segmentation.metrics.validation import (
    Validation,
    validate,
    write_illustrations,
)
from trocar_trainables.segmentation.models import assembly
from trocar_trainables.segmentation.models.network import Network
from trocar_trainables.segmentation.models.parent import Parent, Seen
from trocar_trainables.segmentation.params import SegmentationParams
from trocar_trainables.segmentation.training.batches import Batch, FrameBatches
from trocar_trainables.segmentation.training.convolutions import speed_up_convolutions
from trocar_trainables.segmentation.training.frozen import FeatureBatches, FrozenBackbone
from trocar_trainables.segmentation.training.trainer import Trainer
from trocar_trainables.training.precision import Precision
from trocar_trainables.training.seeds import seed_everything

_CHECKPOINT, _FROZEN = "checkpoint.pt", "backbone"


class Segmentation:
    Params = SegmentationParams
    Data = SegmentationData
    metrics = {
        "val/miou": "max",
        "val/miou/*": "max",
        "val/iou/*": "max",
        **{f"val/{name}{end}": way for name, way in FRAME_METRICS.items() for end in ("", "/*")},
        "val/loss": "min",
        "train/loss": "min",
        "latency_ms": "min",
    }
    metrics_version = 2
    exclusive_metrics = ("latency_ms",)
    class_metrics = ("val/iou/*", *(f"val/{name}/*" for name in FRAME_METRICS))
    required_files = ("weights",)
    stage_params = (("freeze", "backbone", "weights", "resolution"),)
    machine_params = ("cpu_precision",)
    max_gpus = 1
    classes_by_name = True
    identified_by_probe = True
    ensemble_by = "head"

    def __init__(self, params: SegmentationParams, context: Context) -> None:
        self._params, self._context = params, context
        self._device = torch.device(context.device)
        self._dataset = load_dataset(context.data, context.cache, context.heartbeat).in_fold(
            context.fold
        )
        if (frames := len(self._dataset.frames("train"))) < params.batch_size:
            raise InputError(
                f"params.batch_size: {params.batch_size} is more than the {frames} training "
                "frames. Lower it."
            )
        if self._device.type == "cuda":
            torch.backends.cudnn.benchmark = True
        self._size = params.input_size((self._dataset.unfolded or self._dataset).commonest_size())
        self._precision = Precision(self._device, params.cpu_precision)
        # A CPU validates in fp32 even if it trains in bf16, so that an export gives the same score.
        self._scoring_precision = Precision(self._device)
        self._frozen: FrozenBackbone | None = None
        if params.is_frozen and context.checkpoint:
            self._frozen = FrozenBackbone.restored(context.checkpoint / _FROZEN, context)
        elif params.is_frozen:
            self._frozen = FrozenBackbone.shared(params, self._size, context)
            # Computing features now makes them part of the set-up, and not of an epoch's time.
            self._batches  # noqa: B018

        seed_everything(context.seed, "start")
        self.network = self._build_network(len(self._dataset.classes))
        self.network.to(self._device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        speed_up_convolutions(self.network)
        self._loss = params.loss.create(self._dataset.class_pixels()).to(self._device)
        self._metrics_version = context.metrics_version or self.metrics_version
        self._inherited = Seen(frames=[], videos=[])
        self._latency: float | None = None
        self._validation: Validation | None = None

    @classmethod
    def inspect(cls, data: SegmentationData, cache: Path) -> DataSummary:
        return summarize(load_dataset(data, cache))

    @classmethod
    def check_params(cls, params: SegmentationParams) -> None:
        assembly.normalization_of(params)

    @classmethod
    def deal_folds(cls, context: Context, count: int) -> list[list[str]]:
        dataset = load_dataset(context.data, context.cache)
        folds = dataset.deal_folds(count, context.data.seed, context.left_out)
        required = set(context.required_metrics) & set(scorable_metrics(dataset))
        for fold in folds:
            if lacking := sorted(required - set(scorable_metrics(dataset.in_fold(fold)))):
                raise InputError(
                    f"confirm.folds: too few videos show the classes of {lacking[0]} for each of "
                    f"{count} folds to have one. Ask for fewer folds."
                )
        return [fold["val"] for fold in folds]

    @classmethod
    def list_videos(cls, data: SegmentationData, cache: Path) -> list[Video]:
        return load_dataset(data, cache, for_training=False).list_videos()

    @classmethod
    def disk_use(cls, params: SegmentationParams, context: Context) -> DiskUse:
        dataset = recall_dataset(context.data, context.cache)
        return estimate_disk_use(params, dataset, params.input_size(dataset.commonest_size()))

    def step(self) -> dict[str, float]:
        loss = self._trainer.train_epoch(self._batches)
        self._validation = validation = self._validate()
        scores = dict(validation.scores)
        if not math.isfinite(loss + validation.loss):
            scores = dict.fromkeys(scores, math.nan)
        if "latency_ms" in self._context.required_metrics:
            self._latency = scores["latency_ms"] = self._latency or self._measure_latency()
        return {"train/loss": loss, "val/loss": validation.loss, **scores}

    def save(self, directory: Path) -> None:
        self._write(self._state(), directory)

    def save_later(self, directory: Path) -> Callable[[], None]:
        return partial(self._write, snapshot(self._state()), directory)

    def load(self, directory: Path) -> None:
        state = torch.load(directory / _CHECKPOINT, map_location="cpu", weights_only=True)
        state = migrations.FIRST_CHECKPOINTS | state
        self.network.load_state_dict(state["network"])
        self._trainer = self._new_trainer()
        self._trainer.load_state_dict(state)
        self._inherited = state["inherited"]
        same_definition = state["metrics_version"] == self._metrics_version
        self._latency = state["latency"] if same_definition else None
        self._validation = None

    def illustrate(self, directory: Path) -> None:
        validation = self._validation or self._validate()
        write_illustrations(directory, self._dataset, validation, self._segment)

    def export(self, directory: Path) -> None:
        network, head = self._whole_network(), self._params.head
        exporting.write_export(network, head, self._dataset, self._inherited, directory)

    @classmethod
    def evaluate(cls, export: Path, context: Context, split: Split) -> Evaluation | None:
        return evaluate_export(export, context, split)

    @classmethod
    def predict(
        cls, export: Path, source: Path, out: Path, masks: bool = False, device: str = "cpu"
    ) -> list[Path]:
        return write_predictions(export, source, out, masks, device)

    @classmethod
    def ensemble(cls, exports: list[Path], directory: Path) -> None:
        """Write an export that averages the softmax outputs of these."""
        exporting.write_ensemble(exports, directory)

    @classmethod
    def to_onnx(cls, export: Path, file: Path) -> None:
        """Write an export as ONNX, once ONNX Runtime has given PyTorch's output from it."""
        write_onnx(export, file)

    @cached_property
    def _trainer(self) -> Trainer:
        """Initial weights are loaded only now, since a trial that resumes has no use for them."""
        if self.network.backbone:
            assembly.load_backbone(self.network.backbone, self._params)
        if parent := Parent.at(self._params.weights):
            self._inherited, names = parent.seen, self._dataset.names
            if not parent.fill_decoder(self.network, names, self._build_network(len(names) + 1)):
                print("The neck and head start afresh: the parent's differ.", file=sys.stderr)
        return self._new_trainer()

    @cached_property
    def _batches(self) -> FrameBatches:
        common = self._dataset, self._size, self._params.augmentation, self._context
        if self._frozen:
            return FeatureBatches(*common, self._frozen, self._precision)
        return FrameBatches(*common)

    def _state(self) -> dict[str, Any]:
        return self._trainer.state_dict() | {
            "network": self.network.state_dict(),
            "inherited": self._inherited,
            "latency": self._latency,
            "metrics_version": self._metrics_version,
        }

    def _write(self, state: dict[str, Any], directory: Path) -> None:
        torch.save(state, directory / _CHECKPOINT)
        if self._frozen:
            self._frozen.keep(directory / _FROZEN)

    def _new_trainer(self) -> Trainer:
        pixels = self._dataset.pixels("train")
        return Trainer(
            self.network, self._loss, self._precision, pixels, self._params, self._context
        )

    def _build_network(self, classes: int) -> Network:
        layout = self._frozen.layout if self._frozen else None
        return assembly.build_network(self._params, classes, self._size, layout)

    def _whole_network(self) -> Network:
        """The trained network from images to logits, which holds a frozen backbone too."""
        if not self._frozen:
            return self._trainer.result
        whole = copy.deepcopy(self._trainer.result)
        whole.backbone = self._frozen.build().to(self._device)
        return whole

    def _measure_latency(self) -> float:
        network = self._whole_network()
        if self._metrics_version == 1:
            return migrations.version_1_latency(network, self._scoring_precision, self._device)
        return shared_latency(network, self._params.head, len(self._dataset.classes), self._context)

    @torch.no_grad()
    def _segment(self, rows: Sequence[int]) -> Iterator[tuple[Batch, Tensor]]:
        network = self._trainer.result.eval()
        for inputs, batch in self._batches.validation(rows, self._params.batch_size):
            with self._scoring_precision.autocast():
                logits = network(inputs)[0]
            yield batch, logits

    def _validate(self) -> Validation:
        return validate(self._segment, self._loss, self._dataset, self._context)
