"""The trials that are put up for promotion, and their export."""

import copy
import statistics
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, replace
from os.path import commonprefix
from pathlib import Path

from trocar.analysis.ranking import Finalist, finalists, is_feasible, ranked, winner
from trocar.analysis.verdict import verdict
from trocar.promotion.checkpoints import fetch_best
from trocar.promotion.logged import LoggedModel
from trocar.promotion.refit import plan_refit, train_refit
from trocar.promotion.scoring import Scorer
from trocar.storage.home import Home
from trocar.storage.sweep import SweepStore
from trocar.store.record import Record
from trocar.store.trial import Trial
from trocar.text import breach_text, flatten
from trocar.tracking.entries import trial_params
from trocar.tracking.models.registry import Registry
from trocar_spaces.paths import absolute, data_paths
from trocar_trainables import Evaluation, InputError
from trocar_trainables.hashing import digest
from trocar_trainables.paths import on_this_machine, substitute
from trocar_trainables.user_code.imports import add_code


@dataclass(frozen=True)
class Candidate:
    """One trial at its best epoch, several as an ensemble, or a refit on all videos."""

    store: SweepStore
    record: Record
    trials: list[Trial]
    finalist: Finalist | None = None
    """The cross-validated winner, if `trials` are its folds or its refit."""
    is_refit: bool = False
    logged: LoggedModel | None = None
    """Set for a script's trial, which cannot be exported."""

    @staticmethod
    def pick(store: SweepStore, trial: int | None, ensemble: bool, refit: bool) -> "Candidate":
        """The sweep's winner, the `trial` given, an `ensemble`, or the winner's `refit`."""
        record, sweep = Record.read(store), store.name
        if (trial is not None) + ensemble + refit > 1:
            raise InputError("give only one of --trial, --ensemble and --refit.")
        if not record.space.metrics:
            # A submitted sweep's own copy of the user's code is gone with its job.
            add_code([*record.space.code, str(Path.cwd())])
            record.space.capabilities.require_exporting(record.space.pipeline)
        elif ensemble or refit:
            raise InputError("--ensemble and --refit are not for a command or a function.")
        if trial is not None:
            if not (chosen := record.trial(trial)).scored:
                raise InputError(
                    f"trial {trial} has no score to promote: it {_why_unscored(record, chosen)}."
                )
            return Candidate(store, record, [chosen])
        if (best := winner(record)) is None:
            raise InputError(f"{sweep} has no winner to promote. {verdict(record)[0]}")
        if refit or (ensemble and record.header.folds):
            finalist = _cross_validated(record)
            if refit:
                return Candidate(store, record, [plan_refit(record, finalist)], finalist, True)
            _ensembler(record)
            return Candidate(store, record, finalist.in_order, finalist)
        return Candidate(store, record, _best_of_each_kind(record, best) if ensemble else [best])

    def with_logged(self, name: str | None) -> "Candidate":
        """With the model that its script has logged, under this name if there are several."""
        if self.record.space.metrics:
            logged = LoggedModel.pick(self.record, self.store, self.trials[0], name)
            return replace(self, logged=logged)
        if name is not None:
            raise InputError("--logged-model is only for a command or a function. Leave it out.")
        return self

    def with_data(self, path: str | Path | None) -> "Candidate":
        """With a copy of its data at `path`. Without one, the data must be where it was."""
        space = self.record.space
        recorded = [] if self.logged else data_paths(space)
        if path is None:
            if recorded and not any("://" in each or Path(each).exists() for each in recorded):
                raise InputError(
                    f"the data of {space.name} is not at {recorded[0]} on this machine, and "
                    "promoting scores on it. Give a copy with --data PATH."
                )
            return self
        if not recorded:
            raise InputError(f"promoting {space.name} reads no data files. Leave out --data.")
        if not on_this_machine(Path(copied := absolute(str(path), Path.cwd()))).exists():
            raise InputError(f"--data {copied} does not exist.")
        # Of several paths, the copy is that of the folder which holds them all.
        shared = "/".join(commonprefix([each.split("/") for each in recorded]))  # noqa: RUF071
        moved = {each: copied + each.removeprefix(shared) for each in recorded}
        record = copy.copy(self.record)
        record.space = space.model_copy(update={"data": substitute(space.data, moved)})
        # Without a fingerprint, a checkpoint's identity rests on the recorded paths.
        record.checkpoints = self.record.checkpoints  # type: ignore[method-assign]
        return replace(self, record=record)

    @property
    def home(self) -> Home:
        return self.store.home

    @property
    def origin(self) -> str:
        """A digest that identifies its checkpoints."""
        parts = [(t.number, t.identity, t.revision, self._epoch(t)) for t in self.trials]
        return digest([self.record.header.id, sorted(parts)])

    @property
    def is_confirmed(self) -> bool:
        is_winner = self.trials == [winner(self.record)]
        return bool(self.finalist or (is_winner and finalists(self.record)))

    @property
    def parents(self) -> list[str]:
        """The hashes of the registered models that its trials started from."""
        return [
            pin["content"]
            for uri, pin in self.record.header.environments[-1].models.items()
            if any(substitute(trial.params, {uri: ""}) != trial.params for trial in self.trials)
        ]

    def describe(self) -> str:
        name, folds = self.record.space.name, len(self.record.header.folds)
        parts = ", ".join(f"trial {t.number} at epoch {self._epoch(t)}" for t in self.trials)
        if self.logged:
            parts = f"{self.logged.name!r}, logged by trial {self.trials[0].number}"
        if self.is_refit:
            return f"{parts} of the sweep {name}, refitted on all training and validation videos"
        if self.finalist:
            basis = f"the {folds} folds of trial {self.finalist.trial.number}"
        elif self.is_confirmed:
            basis = f"the best on {folds} folds" if folds else "the median of its confirming seeds"
        else:
            basis = "one seed" + breach_text(self.trials[0].broken(self.record.goal))
        return f"{'the mean of ' * (len(self.trials) > 1)}{parts} of the sweep {name} ({basis})"

    def _epoch(self, trial: Trial) -> int:
        return trial.target if self.is_refit else trial.best_epoch(self.record.goal)

    def params(self) -> dict[str, str]:
        """Its parameters, for MLflow. In an ensemble, each name begins with its trial's number."""
        return {
            f"{trial.number}/{name}" if len(self.trials) > 1 else name: value
            for trial in self.trials
            for name, value in trial_params(self.record, trial).items()
        }

    def export(self, registry: Registry, scratch: Path) -> tuple[Path, Evaluation]:
        """The export and its validation scores. Each trial must score what it did in training.

        Folds and a refit have trained on the validation videos, so theirs are the folds' means.
        """
        scorer, exports, by_class = Scorer(self.record, self.home), [], defaultdict(list)
        for trial in self.trials:
            if self.is_refit:
                checkpoint = train_refit(self.record, trial, self.store)
            else:
                checkpoint = fetch_best(self.record, self.store, trial, registry, scratch)
            recipe = self.record.recipe(trial, self.home.cache)
            pipeline = recipe.build("cpu", checkpoint=checkpoint.state)
            exports.append(scratch / f"member-{trial.number}")
            exports[-1].mkdir()
            with recipe.running():
                scorer.exporting.export(pipeline, exports[-1])
            validation = scorer.require_recorded_score(
                exports[-1], trial, checkpoint.history[-1].metrics
            )
            for name, score in validation.by_class.items():
                by_class[name].append(score)
        export = scratch / "export"
        if len(exports) == 1:
            exports[0].rename(export)
        else:
            export.mkdir()
            _ensembler(self.record)(exports, export)
        if self.finalist:
            folds = [run.best_metrics(self.record.goal) for run in self.finalist.repeats]
            names = (name for name in validation.metrics if all(name in each for each in folds))
            return export, Evaluation(
                {name: statistics.fmean(fold[name] for fold in folds) for name in names},
                # A refit has scored only videos that it trained on.
                by_class={}
                if self.is_refit
                else {n: statistics.fmean(x) for n, x in by_class.items()},
                class_score=validation.class_score,
            )
        return export, validation if len(exports) == 1 else scorer.validate(export)


def _cross_validated(record: Record) -> Finalist:
    """The winner of the folds. Raises `InputError` unless all of its folds have a score."""
    if not record.header.folds:
        raise InputError("--refit needs folds. Run the sweep again with confirm.folds=5.")
    found = finalists(record)
    if not found or found[0].lost:
        raise InputError(
            f"no finalist of {record.space.name} has a score on every fold. Run the sweep again, "
            "which finishes the folds and retries those that failed."
        )
    return found[0]


def _ensembler(record: Record) -> Callable[[list[Path], Path], None]:
    """The pipeline's `ensemble`. Raises `InputError` if it has none."""
    can, name = record.space.capabilities, record.space.pipeline
    if ensemble := can.require_exporting(name).ensemble:
        return ensemble
    raise can.refusal(name, "ensemble")


def _why_unscored(record: Record, trial: Trial) -> str:
    return f"{record.state(trial)} ({trial.failure.cause})" if trial.failure else "has not trained"


def _best_of_each_kind(record: Record, best: Trial) -> list[Trial]:
    """The best trial for each value of the parameter that the pipeline's `ensemble_by` names."""
    can = record.space.capabilities
    if (key := can.ensemble_by) is None:
        raise can.refusal(record.space.pipeline, "ensemble", "ensemble_by")
    _ensembler(record)
    members: dict[str, Trial] = {}
    leaders = ranked(record.searched, record.goal)
    for trial in [best, *sorted(leaders, key=lambda trial: record.state(trial) != "completed")]:
        if is_feasible(trial, record.goal):
            params = dict(flatten(record.resolved(trial)))
            members.setdefault(str(params[key]), trial)
    if len(members) < 2:
        raise InputError(
            f"an ensemble takes the best trial of each {key}, and this sweep "
            f"tried only {next(iter(members))}."
        )
    # A member that was stopped early mostly drags the mean down, so it is a last resort.
    trained = [trial for trial in members.values() if record.state(trial) == "completed"]
    return trained if len(trained) > 1 else list(members.values())
