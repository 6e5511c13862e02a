"""The trials that are put up for promotion, and their export."""

from dataclasses import dataclass
from pathlib import Path

from trocar.promotion.checkpoints import fetch_best
from trocar.promotion.scoring import Scorer
from trocar.store.home import Home
from trocar.store.ranking import finalists, is_feasible, ranked, winner
from trocar.store.record import Record
from trocar.store.trial import Trial
from trocar.store.verdict import verdict
from trocar.text.values import flatten
from trocar.tracking.entries import trial_params
from trocar.tracking.models.registry import Registry
from trocar_trainables import Evaluation, InputError
from trocar_trainables.runtime.recipe import add_code
from trocar_trainables.support.hashing import digest


@dataclass(frozen=True)
class Candidate:
    """One trial at its best epoch, or several as an ensemble."""

    home: Home
    record: Record
    trials: list[Trial]

    @staticmethod
    def pick(home: Home, sweep: str, trial: int | None, ensemble: bool) -> "Candidate":
        """The sweep's winner, the `trial` given, or with `ensemble` its best of each kind."""
        record = Record.read(home.existing_sweep(sweep))
        if trial is not None and ensemble:
            raise InputError("give --trial or --ensemble, not both.")
        # A submitted sweep's own copy of the user's code is gone with its job.
        add_code([*record.space.code, str(Path.cwd())])
        record.space.capabilities.require(record.space.pipeline, "export", "evaluate")
        if trial is not None:
            if not 0 <= trial < len(record.trials):
                raise InputError(f"{sweep} has trials 0 to {len(record.trials) - 1}, not {trial}.")
            if not (chosen := record.trials[trial]).scored:
                raise InputError(
                    f"trial {trial} has no score to promote: it {_why_unscored(record, chosen)}."
                )
            return Candidate(home, record, [chosen])
        if (best := winner(record)) is None:
            raise InputError(f"{sweep} has no winner to promote. {verdict(record)[0]}")
        return Candidate(home, record, _best_of_each_kind(record, best) if ensemble else [best])

    @property
    def origin(self) -> str:
        """A digest that identifies its checkpoints."""
        goal = self.record.goal
        parts = [(t.number, t.identity, t.revision, t.best_epoch(goal)) for t in self.trials]
        return digest([self.record.header.id, sorted(parts)])

    @property
    def is_confirmed(self) -> bool:
        found = finalists(self.record)
        return bool(found) and self.trials == [found[0].median_seed]

    def describe(self) -> str:
        goal = self.record.goal
        parts = ", ".join(f"trial {t.number} at epoch {t.best_epoch(goal)}" for t in self.trials)
        kind = "the mean of " if len(self.trials) > 1 else ""
        seeds = "the median of its confirming seeds" if self.is_confirmed else "one seed"
        return f"{kind}{parts} of the sweep {self.record.space.name} ({seeds})"

    def params(self) -> dict[str, str]:
        """Its parameters, for MLflow. In an ensemble, each name begins with its trial's number."""
        return {
            f"{trial.number}/{name}" if len(self.trials) > 1 else name: value
            for trial in self.trials
            for name, value in trial_params(self.record, trial).items()
        }

    def require_same_data(self, fingerprint: str | None) -> None:
        """Raise `InputError` unless this is the fingerprint of the data that the sweep ran on."""
        if fingerprint != self.record.header.fingerprint:
            raise InputError(
                f"the data has changed since {self.record.space.name} ran, so its validation "
                "frames may have been trained on. Restore the data, or sweep again under another "
                "name."
            )

    def export(self, registry: Registry, scratch: Path) -> tuple[Path, Evaluation]:
        """The export and its validation scores. Each trial must score what the record says."""
        scorer, exports = Scorer(self.record, self.home), []
        capabilities = self.record.space.capabilities
        assert capabilities.export
        for trial in self.trials:
            checkpoint = fetch_best(self.record, trial, registry, scratch)
            recipe = self.record.recipe(trial, self.home.cache)
            pipeline = recipe.build("cpu", checkpoint=checkpoint.state)
            exports.append(scratch / f"member-{trial.number}")
            exports[-1].mkdir()
            with recipe.running():
                capabilities.export(pipeline, exports[-1])
            validation = scorer.require_recorded_score(exports[-1], trial)
        export = scratch / "export"
        if len(exports) == 1:
            return exports[0].rename(export), validation
        export.mkdir()
        assert capabilities.ensemble
        capabilities.ensemble(exports, export)
        return export, scorer.validate(export)


def _why_unscored(record: Record, trial: Trial) -> str:
    return f"{record.state(trial)} ({trial.failure.cause})" if trial.failure else "has not trained"


def _best_of_each_kind(record: Record, best: Trial) -> list[Trial]:
    """The best trial for each value of the parameter that the pipeline's `ensemble_by` names."""
    capabilities = record.space.capabilities
    capabilities.require(record.space.pipeline, "ensemble", "ensemble_by")
    key = str(capabilities.ensemble_by)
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
