"""The `reports` pipeline: extractor, region features, source captioner, target adaptation."""

import math
from pathlib import Path

import torch

from trocar_trainables.pipeline import Context, DataSummary, Evaluation, Split
from trocar_trainables.reports.calibration import CALIBRATION_SCORES
from trocar_trainables.reports.chain import Chain
from trocar_trainables.reports.data import DOMAINS, ReportsData
from trocar_trainables.reports.evaluation import evaluate_export
from trocar_trainables.reports.exporting import write_export
from trocar_trainables.reports.illustration import write_illustrations
from trocar_trainables.reports.meteor import wants_meteor
from trocar_trainables.reports.params import Adaptation, ReportsParams
from trocar_trainables.reports.prediction import write_predictions
from trocar_trainables.reports.resuming import load_state
from trocar_trainables.reports.scores import CAPTION_SCORES
from trocar_trainables.reports.summary import summarize
from trocar_trainables.reports.validation import Outcome, run_captioner, score_outcomes

_DIRECTIONS = dict.fromkeys((*CAPTION_SCORES, "meteor"), "max") | dict.fromkeys(
    (*CALIBRATION_SCORES, "loss"), "min"
)


def last_stage(adaptation: Adaptation, objective: str) -> str:
    """The domain whose training `step` carries out.

    The paper scores the source domain before adaptation. So a search that asks only about the
    source ends there, and its epochs, its scores and its exported model are all that stage's.
    """
    asked = {domain for domain in DOMAINS if f"val/{domain}/" in objective}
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
    max_gpus = 1

    def __init__(self, params: ReportsParams, context: Context) -> None:
        self._chain = Chain(params, context)
        self._domain = last_stage(params.adaptation, context.objective)
        self._training = self._chain.new_training(self._domain)
        if self._domain == "target" and params.adaptation.method == "fine_tune":
            self._training.narrator.captioner.load_state_dict(self._chain.source_weights())
        self._outcomes: dict[str, list[Outcome]] = {}

    @classmethod
    def inspect(cls, data: ReportsData, cache: Path) -> DataSummary:
        return summarize(data, cache)

    def step(self) -> dict[str, float]:
        loss = self._training.train_epoch()
        if not math.isfinite(loss):
            return dict.fromkeys(self.metrics, math.nan)
        chain, context = self._chain, self._chain.context
        metrics = {"train/loss": loss, **chain.extractor_scores}
        for domain in DOMAINS:
            examples = chain.examples("val", domain)
            outcomes = run_captioner(self._training.narrator, examples, context.heartbeat)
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
        torch.save(self._training.state_dict(), directory / "training.pt")
        if not self._chain.dataset.precomputed:
            self._chain.keep_extractor(directory / "extractor")

    def load(self, directory: Path) -> None:
        if not self._chain.dataset.precomputed:
            chain = self._chain.with_extractor(directory / "extractor")
            if chain is not self._chain:
                self._chain, self._training = chain, chain.new_training(self._domain)
        load_state(self._training, directory / "training.pt")

    def illustrate(self, directory: Path) -> None:
        write_illustrations(directory, self._chain, self._outcomes)

    def export(self, directory: Path) -> None:
        write_export(directory, self._chain, self._training.narrator)

    @classmethod
    def evaluate(cls, export: Path, context: Context, split: Split) -> Evaluation | None:
        return evaluate_export(export, context, split)

    @classmethod
    def predict(cls, export: Path, source: Path, out: Path) -> list[Path]:
        return write_predictions(export, source, out)
