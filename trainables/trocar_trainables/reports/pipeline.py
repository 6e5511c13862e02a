"""The `reports` pipeline: extractor, region features, source captioner, target adaptation."""

import json
import math
from collections.abc import Callable
from dataclasses import astuple
from pathlib import Path
from typing import Any

from trocar_trainables.common.snapshots import snapshot
from trocar_trainables.pipeline import Context, DataSummary, DiskUse, Evaluation, Split, Video
from trocar_trainables.reports.data.dataset import Dataset
from trocar_trainables.reports.data.reading import read_dataset
from trocar_trainables.reports.data.settings import ReportsData
from trocar_trainables.reports.illustration import write_illustrations
from trocar_trainables.reports.inference.evaluation import evaluate_export
from trocar_trainables.reports.inference.exporting import write_export
from trocar_trainables.reports.inference.prediction import write_predictions
from trocar_trainables.reports.metrics.calibration import CALIBRATION_SCORES, Calibration
from trocar_trainables.reports.metrics.captions import wants_meteor
from trocar_trainables.reports.metrics.validation import (
    METRICS,
    Outcome,
    calibrate,
    run_captioner,
    score_outcomes,
)
from trocar_trainables.reports.params import Adaptation, ReportsParams
from trocar_trainables.reports.summary import summarize
from trocar_trainables.reports.training.cache import dump_state, read_state
from trocar_trainables.reports.training.captioner import CaptionTraining, feature_width
from trocar_trainables.reports.training.chain import Chain

_CALIBRATION = "calibration.json"


def last_stage(adaptation: Adaptation, context: Context, dataset: Dataset) -> str:
    """The domain whose training `step` carries out.

    The paper scores the source domain before adaptation. So a search that asks only about the
    source ends there, and its epochs, its scores and its exported model are all that stage's.
    """
    asked = {name.split("/")[1] for name in context.required_metrics if name.startswith("val/")}
    if adaptation.method == "direct":
        return "target"
    if adaptation.method == "source_only" or asked == {"source"}:
        return "source"
    return dataset.domains[-1]


class Reports:
    Params = ReportsParams
    Data = ReportsData
    metrics = {
        **METRICS,
        "train/loss": "min",
        "extractor/accuracy_old": "max",
        "extractor/accuracy_new": "max",
        **{f"extractor/{name}": "min" for name in CALIBRATION_SCORES},
    }
    class_metrics = tuple(name for name in METRICS if name.endswith("*"))
    stage_params = (
        ("extractor.crop_size", "regions.backbone", "regions.weights", "regions.resolution"),
        ("extractor",),
        ("extractor", "regions", "captioner"),
    )
    required_files = ("weights",)
    machine_params = ("cpu_precision",)
    max_gpus = 1
    classes_by_name = True
    identified_by_probe = True

    def __init__(self, params: ReportsParams, context: Context) -> None:
        dataset = read_dataset(context.data, context.cache, context.heartbeat).in_fold(context.fold)
        self._chain = Chain(params, context, dataset)
        self._domain = last_stage(params.adaptation, context, dataset)
        self._calibration: Calibration | None = None
        self._outcomes: dict[str, list[Outcome]] = {}
        # A checkpoint holds the extractor and the captioner, so `load` needs no trained stage.
        if context.checkpoint is None:
            self._training = self._first_training()

    def _first_training(self) -> CaptionTraining:
        """The captioner before the trial's first epoch. This builds the stages that lead to it."""
        chain = self._chain
        training = chain.new_training(self._domain, chain.feature_width)
        if self._domain == "target" and chain.params.adaptation.method == "fine_tune":
            training.generator.captioner.load_state_dict(chain.source_weights())
        return training

    @classmethod
    def unused_params(cls, params: dict[str, Any], data: dict[str, Any]) -> list[str]:
        if params["regions"]["name"] == "patches":
            return ["extractor"]
        for_patches = [f"regions.{key}" for key in params["regions"] if key != "name"]
        return for_patches + ["extractor"] * (data.get("format") == "precomputed")

    @classmethod
    def inspect(cls, data: ReportsData, cache: Path) -> DataSummary:
        return summarize(data, cache)

    @classmethod
    def check_params(cls, params: ReportsParams) -> None:
        (params.regions if params.reads_patches else params.extractor).settled_normalization()

    @classmethod
    def deal_folds(cls, context: Context, count: int) -> list[list[str]]:
        return read_dataset(context.data, context.cache).deal_folds(count)

    @classmethod
    def list_videos(cls, data: ReportsData, cache: Path) -> list[Video]:
        return read_dataset(data, cache).list_videos()

    @classmethod
    def disk_use(cls, params: ReportsParams, context: Context) -> DiskUse:
        dataset = read_dataset(context.data, context.cache, context.heartbeat)
        domain = last_stage(params.adaptation, context, dataset)
        return Chain(params, context, dataset).estimate_disk_use(domain)

    def step(self) -> dict[str, float]:
        loss = self._training.train_epoch()
        if not math.isfinite(loss):
            return dict.fromkeys(self.metrics, math.nan)
        chain, context = self._chain, self._chain.context
        dataset, generator = chain.dataset, self._training.generator
        metrics = {"train/loss": loss, **chain.features.scores}
        for domain in dataset.domains:
            frames = dataset.select("val", domain)
            regions = list(map(generator.pool, chain.regions("val", domain)))
            outcomes = run_captioner(
                generator, frames, regions, chain.persistence, context.heartbeat
            )
            scores = score_outcomes(
                outcomes, dataset, wants_meteor(context), chain.persistence.weight > 0
            )
            metrics |= {f"val/{domain}/{name}": value for name, value in scores.items()}
            self._outcomes[domain] = outcomes
        # An epoch's last update can break the weights after its last loss was measured.
        if not all(math.isfinite(metrics[f"val/{domain}/loss"]) for domain in dataset.domains):
            return dict.fromkeys(self.metrics, math.nan)
        # A refit validates on videos that it trains on, which would make it overconfident.
        if not context.fold or set(context.fold["val"]).isdisjoint(context.fold["train"]):
            self._calibration = calibrate(self._outcomes[self._domain], dataset)
        return metrics

    def save(self, directory: Path) -> None:
        self.save_later(directory)()

    def save_later(self, directory: Path) -> Callable[[], None]:
        state = snapshot(self._training.state_dict())
        self._chain.features.keep(directory / "extractor")
        if self._calibration:
            (directory / _CALIBRATION).write_text(json.dumps(astuple(self._calibration)))

        def write() -> None:
            # The platform makes a checkpoint atomic, so it is written in place.
            (directory / "training.pt").write_bytes(dump_state(state))

        return write

    def load(self, directory: Path) -> None:
        self._chain.features = self._chain.open_features(directory / "extractor")
        state = read_state(directory / "training.pt")
        self._training = self._chain.new_training(self._domain, feature_width(state))
        self._training.load_state_dict(state)
        saved = directory / _CALIBRATION
        self._calibration = Calibration(*json.loads(saved.read_bytes())) if saved.exists() else None

    def illustrate(self, directory: Path) -> None:
        write_illustrations(directory, self._chain, self._outcomes)

    def export(self, directory: Path) -> None:
        write_export(directory, self._chain, self._training.generator, self._calibration)

    @classmethod
    def evaluate(cls, export: Path, context: Context, split: Split) -> Evaluation | None:
        return evaluate_export(export, context, split)

    @classmethod
    def predict(
        cls, export: Path, source: Path, out: Path, fps: float | None = None, device: str = "cpu"
    ) -> list[Path]:
        return write_predictions(export, source, out, fps, device)
