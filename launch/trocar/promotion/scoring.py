"""Scoring exports on a sweep's data, and checking them against its record."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from trocar.errors import RunError
from trocar.storage.home import Home
from trocar.store.record import Record
from trocar.store.trial import Trial
from trocar.text import number
from trocar.tracking.models.folder import ModelFolder
from trocar_trainables import Evaluation, InputError
from trocar_trainables.exports import CPU_TOLERANCE, GPU_TOLERANCE
from trocar_trainables.pipeline import Exporting, Fold, Split, Video
from trocar_trainables.runtime.recipe import Recipe, best_device


def on_test(metric: str) -> str:
    """The name that a validation metric has on the test split."""
    return metric.replace("val/", "test/", 1)


def sweep_of(model: ModelFolder, home: Home) -> Record | None:
    """The record of the sweep that a model came from, if this home has it."""
    if (sweep := model.metadata.get("trocar.sweep")) in home.sweep_names():
        with suppress(InputError):
            return Record.read(home.sweep(sweep))
    return None


@dataclass(frozen=True)
class Scorer:
    """Runs the `evaluate` of a sweep's pipeline on that sweep's data."""

    record: Record
    home: Home

    @property
    def exporting(self) -> Exporting:
        """Raises `InputError` if the pipeline cannot export and evaluate."""
        return self.record.space.capabilities.require_exporting(self.record.space.pipeline)

    def test(self, export: Path, left_out: Iterable[str] = ()) -> Evaluation | None:
        """Scores on the test split, by the metrics' present definitions. None if there is none."""
        return self._evaluate(export, "test", None, left_out)

    def validate(self, export: Path, fold: Fold | None = None) -> Evaluation:
        """Scores on the validation split or a fold's videos, as the sweep defined the metrics."""
        fold = fold or self.record.header.splitting.search
        if found := self._evaluate(export, "val", self.record.header.metrics_version, fold=fold):
            return found
        raise InputError(f"{self.record.space.pipeline}.evaluate gave no validation scores.")

    def videos(self) -> list[Video]:
        """All of the data's videos, if the pipeline lists them."""
        return self.record.space.capabilities.checking.videos(self._recipe().context("cpu"))

    def has_same_data(self) -> bool:
        """Whether the data is still what the sweep ran on, as far as the pipeline can tell."""
        summary = self.record.space.capabilities.checking.summary(self._recipe().context("cpu"))
        return (summary and summary.fingerprint) == self.record.header.fingerprint

    def metric(self, validation: Evaluation) -> str:
        """The metric that decides at the gate.

        It is the objective or, if only training yields that, the pipeline's first metric.
        """
        space = self.record.space
        for metric in (*space.objective, *space.pipeline_class().metrics):
            if metric in validation.metrics:
                return metric
        raise InputError(f"{space.pipeline}.evaluate gave none of the pipeline's metrics.")

    def require_recorded_score(
        self, export: Path, trial: Trial, recorded: Mapping[str, float]
    ) -> Evaluation:
        """Validate a trial's export, and raise `RunError` unless it scores what the trial did."""
        validation = self.validate(export, trial.fold)
        if metric := self.first_difference(validation, recorded, [trial]):
            raise RunError(
                f"trial {trial.number} was recorded at {metric} {number(recorded[metric])}, but "
                f"its export scores {number(validation.metrics[metric])}, so nothing was "
                "registered. Check that `save`, `load` and `export` keep the whole model, and "
                "that `evaluate` scores it as `step` does."
            )
        return validation

    def first_difference(
        self, validation: Evaluation, expected: Mapping[str, float], trials: Iterable[Trial]
    ) -> str | None:
        """The first deciding metric that differs from `expected` by more than rounding, if any."""
        deciding = [self.metric(validation), *self.record.goal.metrics]
        shared = [name for name in validation.metrics if name in expected]
        if not shared:
            raise InputError(
                f"{self.record.space.pipeline}.evaluate gave none of the metrics that `step` gave, "
                "so its export cannot be checked. Name them alike."
            )
        # A time is measured anew, and never repeats.
        timed = self.record.space.capabilities.exclusive_metrics
        device = best_device(self.record.space.resources.gpus)
        on_gpu = device == "cuda" or any(trial.gpu_memory for trial in trials)
        relative, absolute = GPU_TOLERANCE if on_gpu else CPU_TOLERANCE
        for name in [name for name in deciding if name in shared] or shared:
            allowed = relative * abs(expected[name]) + absolute
            if name not in timed and not abs(validation.metrics[name] - expected[name]) <= allowed:
                return name
        return None

    def _evaluate(
        self,
        export: Path,
        split: Split,
        metrics_version: int | None,
        left_out: Iterable[str] = (),
        fold: Fold | None = None,
    ) -> Evaluation | None:
        recipe = replace(self._recipe(), metrics_version=metrics_version, fold=fold)
        context = recipe.context(best_device(self.record.space.resources.gpus))
        with recipe.running():
            return self.exporting.evaluate(
                export, replace(context, left_out=frozenset(left_out)), split
            )

    def _recipe(self) -> Recipe:
        space = self.record.space
        recipe = space.recipe({}, space.search.seed, self.home.cache)
        return replace(recipe, files=self.record.header.environments[0].files)
