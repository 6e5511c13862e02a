"""The trials that are put up for promotion, and their export."""

import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from trocar.promotion.scoring import Scorer
from trocar.store.home import Home
from trocar.store.ranking import finalists, is_feasible, ranked, winner
from trocar.store.record import Record
from trocar.store.trial import Trial
from trocar.store.verdict import verdict
from trocar.text.values import flatten
from trocar.tracking.mirror.sync_state import SyncState
from trocar.tracking.models.packaging import promotable
from trocar.tracking.models.registry import Registry
from trocar_trainables import Evaluation, InputError
from trocar_trainables.runtime.checkpoints import Checkpoint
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
        record = Record.read(home.existing_sweep(sweep))
        if trial is not None and ensemble:
            raise InputError("give --trial or --ensemble, not both.")
        # A submitted sweep's own copy of the user's code is gone with its job.
        add_code([*record.space.code, str(Path.cwd())])
        promotable(record.space.pipeline, "export", "evaluate")
        if trial is not None:
            if not 0 <= trial < len(record.trials):
                raise InputError(f"{sweep} has trials 0 to {len(record.trials) - 1}, not {trial}.")
            if not (chosen := record.trials[trial]).scored:
                raise InputError(
                    f"trial {trial} has no score to promote: it {_fate(record, chosen)}."
                )
            return Candidate(home, record, [chosen])
        if (best := winner(record)) is None:
            raise InputError(f"{sweep} has no winner to promote. {verdict(record)[0]}")
        return Candidate(home, record, _best_of_each_kind(record, best) if ensemble else [best])

    @property
    def origin(self) -> str:
        """The same for the same checkpoints."""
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

    def run_id(self, trial: Trial, registry: Registry) -> str | None:
        """None if the sweep was mirrored to another server than this."""
        sync_state = SyncState.read(self.home.sweep(self.record.space.name))
        return sync_state.run_id(trial) if sync_state.server == registry.server.name else None

    def export(self, registry: Registry, scratch: Path) -> tuple[Path, Evaluation]:
        """The export and its validation scores. Each trial must score what the record says."""
        scorer, exports = Scorer(self.record, self.home), []
        for trial in self.trials:
            checkpoint = self._checkpoint(trial, registry, scratch / f"checkpoint-{trial.number}")
            recipe = self.record.recipe(trial, self.home.cache)
            pipeline: Any = recipe.build("cpu", checkpoint=checkpoint.state)
            exports.append(scratch / f"member-{trial.number}")
            exports[-1].mkdir()
            with recipe.running():
                pipeline.export(exports[-1])
            validation = scorer.require_recorded_score(exports[-1], trial)
        export = scratch / "export"
        if len(exports) == 1:
            return exports[0].rename(export), validation
        export.mkdir()
        pipeline.ensemble(exports, export)
        return export, scorer.validate(export)

    def _checkpoint(self, trial: Trial, registry: Registry, into: Path) -> Checkpoint:
        """From the sweep's folder or, after `trocar clean`, from MLflow."""
        epoch = trial.best_epoch(self.record.goal)
        checkpoints = self.record.checkpoints(self.home.sweep(self.record.space.name), trial)
        if checkpoints.at(epoch):
            # A copy, because a running sweep removes a checkpoint once it has a better one.
            found = Checkpoint.read(shutil.copytree(checkpoints.path(epoch), into))
        elif (run := self.run_id(trial, registry)) and registry.client.list_artifacts(
            run, "checkpoint"
        ):
            found = Checkpoint.read(registry.download(f"runs:/{run}/checkpoint", into))
        else:
            found = None
        if not (found and found.identity == checkpoints.identity and len(found.history) == epoch):
            raise InputError(
                f"the checkpoint {checkpoints.path(epoch)} is missing or damaged, and MLflow has "
                "no copy. Resume the sweep if it is unfinished, or pick another with --trial."
            )
        return found


def _fate(record: Record, trial: Trial) -> str:
    return f"{record.state(trial)} ({trial.failure.cause})" if trial.failure else "has not trained"


def _best_of_each_kind(record: Record, best: Trial) -> list[Trial]:
    pipeline: Any = promotable(record.space.pipeline, "ensemble", "ensemble_by")
    members: dict[str, Trial] = {}
    leaders = ranked(record.searched, record.goal)
    for trial in [best, *sorted(leaders, key=lambda trial: record.state(trial) != "completed")]:
        if is_feasible(trial, record.goal):
            params = dict(flatten(record.resolved(trial)))
            members.setdefault(str(params[pipeline.ensemble_by]), trial)
    if len(members) < 2:
        raise InputError(
            f"an ensemble takes the best trial of each {pipeline.ensemble_by}, and this sweep "
            f"tried only {next(iter(members))}."
        )
    # A member that was stopped early mostly drags the mean down, so it is a last resort.
    trained = [trial for trial in members.values() if record.state(trial) == "completed"]
    return trained if len(trained) > 1 else list(members.values())
