"""The `reports` pipeline: extractor, region features, source captioner, target adaptation."""

import math
from pathlib import Path

from trocar_trainables.pipeline import Context, DataSummary, DiskUse, Evaluation, Split
from trocar_trainables.reports.captioner.training import CaptionTraining, feature_width
from trocar_trainables.reports.data.reading import read_dataset
from trocar_trainables.reports.data.settings import DOMAINS, ReportsData
from trocar_trainables.reports.data.summary import summarize
from trocar_trainables.reports.inference.exporting import write_export
from trocar_trainables.reports.inference.prediction import write_predictions
from trocar_trainables.reports.metrics.calibration import CALIBRATION_SCORES
from trocar_trainables.reports.metrics.captions import CAPTION_SCORES
from trocar_trainables.reports.metrics.evaluation import evaluate_export
from trocar_trainables.reports.metrics.illustration import write_illustrations
from trocar_trainables.reports.metrics.meteor import wants_meteor
from trocar_trainables.reports.metrics.validation import Outcome, run_captioner, score_outcomes
from trocar_trainables.reports.params import Adaptation, ReportsParams
from trocar_trainables.reports.stages.chain import Chain
from trocar_trainables.reports.stages.disk import estimate_disk_use
from trocar_trainables.reports.stages.resuming import dump_state, read_state

_DIRECTIONS = dict.fromkeys((*CAPTION_SCORES, "meteor"), "max") | dict.fromkeys(
    (*CALIBRATION_SCORES, "loss"), "min"
)


def last_stage(adaptation: Adaptation, context: Context) -> str:
    """The domain whose training `step` carries out.

    The paper scores the source domain before adaptation. So a search that asks only about the
    source ends there, and its epochs, its scores and its exported model are all that stage's.
    """
    asked = {name.split("/")[1] for name in context.required_metrics if name.startswith("val/")}
    if adaptation.method == "direct":
        return "target"
    return "source" if adaptation.method == "source_only" or asked == {"source"} else "target"


class Reports:
    Params = ReportsParams
    Data = ReportsData
    metrics = {
        **{f"val/{d}/{name}": way for d in DOMAINS[::-1] for name, way in _DIRECTIONS.items()},
        "train/loss": "min",
        "extractor/accuracy_old": "max",
        "extractor/accuracy_new": "max",
        **{f"extractor/{name}": "min" for name in CALIBRATION_SCORES},
    }
    stage_params = (("extractor.crop_size",), ("extractor",), ("extractor", "captioner"))
    required_files = ("weights",)
    max_gpus = 1

    def __init__(self, params: ReportsParams, context: Context) -> None:
        dataset = read_dataset(context.data, context.cache, context.heartbeat).in_fold(context.fold)
        self._chain = Chain(params, context, dataset)
        self._domain = last_stage(params.adaptation, context)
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
    def inspect(cls, data: ReportsData, cache: Path) -> DataSummary:
        return summarize(data, cache)

    @classmethod
    def deal_folds(cls, context: Context, count: int) -> list[list[str]]:
        return read_dataset(context.data, context.cache).deal_folds(count)

    @classmethod
    def disk_use(cls, params: ReportsParams, context: Context) -> DiskUse:
        return estimate_disk_use(params, context, last_stage(params.adaptation, context))

    def step(self) -> dict[str, float]:
        loss = self._training.train_epoch()
        if not math.isfinite(loss):
            return dict.fromkeys(self.metrics, math.nan)
        chain, context = self._chain, self._chain.context
        metrics = {"train/loss": loss, **chain.extractor_scores}
        for domain in DOMAINS:
            examples = chain.examples("val", domain)
            outcomes = run_captioner(self._training.generator, examples, context.heartbeat)
            commonest = chain.dataset.commonest_caption(domain)
            scores = score_outcomes(outcomes, commonest, wants_meteor(context))
            metrics |= {f"val/{domain}/{name}": value for name, value in scores.items()}
            self._outcomes[domain] = outcomes
        # An epoch's last update can break the weights after its last loss was measured.
        if not all(math.isfinite(metrics[f"val/{domain}/loss"]) for domain in DOMAINS):
            return dict.fromkeys(self.metrics, math.nan)
        return metrics

    def save(self, directory: Path) -> None:
        # The platform makes a checkpoint atomic, so it is written in place.
        (directory / "training.pt").write_bytes(dump_state(self._training))
        if not self._chain.dataset.precomputed:
            self._chain.keep_extractor(directory / "extractor")

    def load(self, directory: Path) -> None:
        if not self._chain.dataset.precomputed:
            self._chain = self._chain.with_extractor(directory / "extractor")
        state = read_state(directory / "training.pt")
        self._training = self._chain.new_training(self._domain, feature_width(state))
        self._training.load_state_dict(state)

    def illustrate(self, directory: Path) -> None:
        write_illustrations(directory, self._chain, self._outcomes)

    def export(self, directory: Path) -> None:
        write_export(directory, self._chain, self._training.generator)

    @classmethod
    def evaluate(cls, export: Path, context: Context, split: Split) -> Evaluation | None:
        return evaluate_export(export, context, split)

    @classmethod
    def predict(cls, export: Path, source: Path, out: Path) -> list[Path]:
        return write_predictions(export, source, out)
