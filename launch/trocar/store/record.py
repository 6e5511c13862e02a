"""A sweep's record: an Optuna study that everything else is derived from.

Each change is one line of the journal, so a driver killed at any moment leaves a valid record. A
paused, stopped or failed trial stays RUNNING for Optuna, because a later run may carry it on, and
Optuna's finished trials cannot be changed.
"""

import uuid
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import asdict, replace
from datetime import datetime
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

import optuna
from optuna.distributions import (
    BaseDistribution,
    CategoricalDistribution,
    FloatDistribution,
    IntDistribution,
)
from optuna.storages import BaseStorage
from optuna.trial import FrozenTrial, TrialState

from trocar.storage.journal import Journal
from trocar.storage.sweep import SweepStore
from trocar.store.defaults import Params
from trocar.store.header import Environment, Header, SpaceChange
from trocar.store.migrations import record as migrations
from trocar.store.trial import Trial
from trocar_spaces import Space
from trocar_spaces.matching import carry_over, differences
from trocar_spaces.tree import Choices, Dimension, Range, dimensions, to_params
from trocar_trainables import InputError
from trocar_trainables.hashing import digest
from trocar_trainables.paths import substitute
from trocar_trainables.pipeline import Fold
from trocar_trainables.runtime.checkpoints import Checkpoints, Epoch
from trocar_trainables.runtime.failures import Failure
from trocar_trainables.runtime.goal import Goal
from trocar_trainables.runtime.recipe import Recipe

State = Literal["running", "paused", "stopped", "completed", "diverged", "failed"]

_STUDY, _GIVEN_UP, _CHECKPOINTS = "sweep", "given_up:", "checkpoints:"

optuna.logging.set_verbosity(optuna.logging.WARNING)


def distribution(dimension: Dimension) -> BaseDistribution:
    """Without a range's step: Optuna has none on a log scale, and its real steps are inexact."""
    if not isinstance(dimension, Range):
        return CategoricalDistribution(list(dimension.options))
    if dimension.integer:
        return IntDistribution(int(dimension.low), int(dimension.high), log=dimension.log)
    return FloatDistribution(dimension.low, dimension.high, log=dimension.log)


class Record:
    """A sweep's header and trials. Reading them needs neither the pipeline nor the data."""

    def __init__(self, storage: BaseStorage, running: bool = True) -> None:
        self._storage, self._study_id = storage, storage.get_study_id_from_name(_STUDY)
        self.running = running
        """Whether a driver is at work on the sweep."""
        attributes = storage.get_study_user_attrs(self._study_id)
        self._set_header(Header.read(migrations.upgrade_header(attributes["header"])))
        frozen = storage.get_all_trials(self._study_id, deepcopy=False)
        self.trials = [_read_trial(trial) for trial in frozen]
        for trial, facts in zip(self.trials, frozen, strict=True):
            named = attributes.get(
                f"{_CHECKPOINTS}{trial.number}", facts.user_attrs.get(_CHECKPOINTS)
            )
            if named is None:
                named = migrations.implied_checkpoints(trial, self.goal)
            trial.checkpoints = {int(epoch): name for epoch, name in named.items()}
        migrations.upgrade_trials(self.trials, attributes)
        for change in self.header.space_changes:
            self._apply(change)
        batches = (value for key, value in attributes.items() if key.startswith(_GIVEN_UP))
        self._given_up = {tuple(entry) for batch in batches for entry in batch}
        self.changed: list[int] = []
        """A trial's number is appended whenever it changes, so that caches can tell what is new."""
        self._ids = [
            storage.get_trial_id_from_study_id_trial_number(self._study_id, trial.number)
            for trial in frozen
        ]
        self._open = {trial.number for trial in frozen if not trial.state.is_finished()}

    def _set_header(self, header: Header) -> None:
        self.header = header
        self.space = Space.model_validate(header.space)
        limits = {metric: limit.bounds for metric, limit in self.space.constraints.items()}
        self.goal = Goal(header.directions, limits, header.keeps_closest)
        budget, confirm = self.space.budget, self.space.confirm
        self._budget_id = digest(
            [budget.trials, budget.hours, confirm and confirm.finalists, len(header.space_changes)]
        )
        """Stands for all that decides how many trials are promoted, a wider space included."""
        self.distributions = {
            node.name: distribution(node) for node, _ in dimensions(self.space.tree)
        }

    def _apply(self, change: SpaceChange) -> None:
        """Put earlier trials' choices in the new space's terms. Optuna keeps the original ones."""
        for number, choices in change.choices.items():
            self.trials[int(number)].choices = choices

    @staticmethod
    def create(
        storage: BaseStorage,
        space: Space,
        fingerprint: str | None = None,
        environment: Environment | None = None,
    ) -> "Record":
        """Start an empty record, in place of any that the storage holds."""
        directions = dict(space.goal.directions)
        # A sweep that is defined anew keeps its id, by which its runs in MLflow are found.
        replaced = Record.open(storage)
        sweep_id = replaced.header.id if replaced else uuid.uuid4().hex
        if _STUDY in optuna.get_all_study_names(storage):
            optuna.delete_study(study_name=_STUDY, storage=storage)
        study = optuna.create_study(
            study_name=_STUDY,
            storage=storage,
            sampler=optuna.samplers.RandomSampler(),
            directions=["maximize" if way == "max" else "minimize" for way in directions.values()],
        )
        header = Header(
            sweep_id,
            space.model_dump(mode="json"),
            directions,
            fingerprint,
            [environment or Environment({}, {})],
            space.capabilities.metrics_version,
            kinds_by=_kinds_by(space),
        )
        study.set_user_attr("header", asdict(header))
        return Record(storage)

    @staticmethod
    def open(storage: BaseStorage, running: bool = True) -> "Record | None":
        """The record that the storage holds, or None."""
        if _STUDY not in optuna.get_all_study_names(storage):
            return None
        attributes = storage.get_study_user_attrs(storage.get_study_id_from_name(_STUDY))
        return Record(storage, running) if "header" in attributes else None

    @staticmethod
    def taken_over(journal: Journal, tell: Callable[[str], None]) -> "Record | None":
        """As `open`, for the sweep's driver."""
        if journal.was_cut_off:
            tell("The record was cut off; resuming from the part that is whole.")
        return Record.open(journal)

    @staticmethod
    def read(store: SweepStore) -> "Record":
        """Read a sweep's record as it is now. This is safe while the sweep runs."""
        if record := Record.open(store.open_journal(), store.is_running()):
            return record
        raise InputError(f"the sweep {store.name!r} has not started yet.")

    @property
    def searched(self) -> list[Trial]:
        """The trials of the search, without the repeats that confirm its finalists."""
        return [trial for trial in self.trials if trial.confirms is None]

    @property
    def repeats(self) -> list[Trial]:
        """The trials that confirm finalists in the present way: on its folds, or on fresh seeds.

        They come fold by fold, whichever was trained first.
        """
        repeats = [trial for trial in self.trials if trial.confirms is not None]
        return [
            trial
            for videos in self.header.folds or [[]]
            for trial in repeats
            if (trial.fold["val"] if trial.fold else []) == videos
        ]

    @property
    def baseline(self) -> Trial | None:
        return None if self.header.baseline is None else self.trials[self.header.baseline]

    @property
    def trials_left(self) -> float:
        """How many more configurations the budget lets the search try."""
        return max(0, self.space.trials - len(self.searched) + len(self.header.added))

    def trial(self, number: int) -> Trial:
        """Raises `InputError` if there is none of this number."""
        if number not in range(len(self.trials)):
            known = f"trials 0 to {len(self.trials) - 1}" if self.trials else "no trial yet"
            raise InputError(f"{self.space.name} has {known}, not {number}.")
        return self.trials[number]

    def find(self, choices: Choices) -> Trial | None:
        """The trial of the search that has this configuration."""
        return next((trial for trial in self.searched if trial.choices == choices), None)

    @property
    def has_trained(self) -> bool:
        return any(trial.history for trial in self.trials)

    @property
    def failed(self) -> list[Trial]:
        """The trials that the next run tries again."""
        return [t for t in self.trials if self.state(t) == "failed" and not t.ended]

    @property
    def seconds(self) -> float:
        """Running time so far, over all runs."""
        ends = (trial.clock[-1] for trial in self.trials if trial.clock)
        return max([self.header.seconds, *ends])

    @property
    def phase(self) -> Literal["running", "paused", "finished"]:
        return "finished" if self.header.finished else "running" if self.running else "paused"

    def state(self, trial: Trial) -> State:
        if trial.failure:
            return "diverged" if trial.failure.kind == "diverged" else "failed"
        if trial.ended or trial.epochs >= self.space.budget.epochs:
            return trial.ended or "completed"
        if self.header.finished:
            return "stopped"
        return "running" if self.running and trial.epochs < trial.target else "paused"

    def is_given_up(self, trial: Trial) -> bool:
        """Such a trial goes on only if it has become a leader, or the budget changes."""
        return (self._budget_id, trial.number, trial.target) in self._given_up

    def give_up(self, trials: list[Trial], budget_id: str | None = None) -> None:
        """Note in one line that these rank too low to go on, under this budget or the present."""
        entries = [(budget_id or self._budget_id, t.number, t.target) for t in trials]
        if entries:
            self.annotate(f"{_GIVEN_UP}{len(self._given_up)}", entries)
            self._given_up.update(entries)

    def checkpoints(self, store: SweepStore, trial: Trial) -> Checkpoints:
        space = self.space
        setting = [space.pipeline, self.header.fingerprint or space.data, space.budget.epochs]
        identity = digest([trial.identity, *setting, *filter(None, [space.command])])
        return Checkpoints(store.trial(trial.number), identity, self.goal, trial.checkpoints)

    def recipe(self, trial: Trial, cache: Path | str) -> Recipe:
        """A trial's recipe, with the defaults and metrics that the sweep began with."""
        first, last = self.header.environments[0], self.header.environments[-1]
        params = substitute(self._with_former_defaults(trial.params), last.moved)
        # The worker's own default may differ from the one that the record holds.
        resolved, pinned = trial.resolved or {}, self.space.capabilities.machine_params
        params = params | {name: resolved[name] for name in pinned if name in resolved}
        recipe = self.space.recipe(params, trial.seed, cache)
        return replace(
            recipe,
            goal=self.goal,
            metrics_version=self.header.metrics_version,
            files=first.files,
            fold=trial.fold or self.header.splitting.search,
        )

    def resolved(self, trial: Trial) -> dict[str, Any]:
        """A trial's parameters, with their defaults if the record or the pipeline here has them."""
        if trial.resolved is not None:
            return trial.resolved
        if self.space.metrics and not self.running:
            return trial.params  # Only a sweep's driver imports its script.
        with suppress(InputError):
            return self.space.resolve(self._with_former_defaults(trial.params))
        return trial.params

    def kinds_by(self) -> list[str] | None:
        """See `Header.kinds_by`."""
        if self.header.kinds_by is not None:
            return self.header.kinds_by
        return migrations.find_kinds_by(self.space.pipeline, tuple(self.space.code))

    def wider_bounds(self) -> dict[str, list[float]]:
        return self.header.wider_bounds or migrations.find_wider_bounds(self.space)

    def with_versions(self, params: dict[str, Any]) -> dict[str, Any]:
        """`params` with each registered model named by the version that the sweep started from."""
        models = self.header.environments[-1].models
        return dict(substitute(params, {uri: pin["version"] for uri, pin in models.items()}))

    @cached_property
    def _with_former_defaults(self) -> Callable[[Params], Params]:
        stored = [(trial.params, trial.resolved) for trial in self.trials if trial.resolved]
        return migrations.with_former_defaults(self.space, stored, self.header.began_as)

    def begin_run(self, space: Space, environment: Environment) -> None:
        """Note that a new run begins with this space.

        If `params` has changed, it must still hold every trial's configuration.
        """
        changes = [self._change_to(space)] if space.region != self.space.region else []
        known = self.header.environments
        is_new = replace(known[-1], accepted=[]) != environment
        self.update(
            space=space.model_dump(mode="json"),
            environments=[*known, environment] if is_new else known,
            space_changes=[*self.header.space_changes, *changes],
            wider_bounds=None,
            kinds_by=_kinds_by(space),
            finished=False,
        )
        for change in changes:
            self._apply(change)

    def _change_to(self, space: Space) -> SpaceChange:
        renamed = {}
        for trial in self.trials:
            choices = carry_over(trial.choices, self.space.tree, space.tree)
            if choices is None:
                raise ValueError(f"trial {trial.number} lies outside the new space")
            if choices != trial.choices:
                renamed[str(trial.number)] = choices
        return SpaceChange(
            datetime.now().astimezone().isoformat(timespec="seconds"),
            len(self.trials),
            differences(self.space.region, space.region),
            self.space.params,
            renamed,
        )

    def begin_leg(self, trial: Trial) -> None:
        """Store what a trial is about to be trained with."""
        if trial.resolved is None:
            self.note(trial, resolved=self.resolved(trial))
        if (present := len(self.header.environments) - 1) not in trial.environments:
            self.note(trial, environments=[*trial.environments, present])
        if self.space.metrics:
            if trial.is_busy:
                # The script of a leg that was lost may still be writing to its folder.
                self.note(trial, workplace=f"attempt-{trial.legs + 1}")
            self.note(trial, legs=trial.legs + 1, is_busy=True)

    def environments(self, trial: Trial) -> list[Environment]:
        """The environments that a trial was trained in, oldest first."""
        return [self.header.environments[index] for index in trial.environments]

    def update(self, **changes: Any) -> None:
        """Change fields of the header."""
        header = replace(self.header, **changes)
        self.annotate("header", asdict(header))
        self._set_header(header)

    def annotate(self, key: str, value: Any) -> None:
        self._storage.set_study_user_attr(self._study_id, key, value)

    def add_trial(
        self,
        choices: Choices,
        target: int,
        seed: int | None = None,
        confirms: int | None = None,
        fold: Fold | None = None,
    ) -> Trial:
        """Add a trial that is to train up to the epoch `target`."""
        seed = self.space.search.seed if seed is None else seed
        params = to_params(self.space.tree, choices)
        # A trial that is added whole may have other distributions than earlier ones, which lets a
        # space gain options. Optuna refuses that only for parameters that are set one by one.
        template = optuna.create_trial(
            state=TrialState.RUNNING,
            params=choices,
            distributions={name: self.distributions[name] for name in choices},
            user_attrs={
                "params": params,
                "seed": seed,
                "confirms": confirms,
                "target": target,
                "fold": fold,
                _CHECKPOINTS: {},
            },
        )
        self._ids.append(self._storage.create_new_trial(self._study_id, template))
        trial = Trial(len(self.trials), choices, params, seed, confirms, target, fold=fold)
        self._open.add(trial.number)
        self.trials.append(trial)
        return trial

    def pin(self, trial: Trial) -> None:
        """Have a trial train on to full length, before any other."""
        if trial.number in self._open and trial.ended != "completed":
            self.note(trial, target=self.space.budget.epochs, ended=None)
        self.update(pinned=list(dict.fromkeys([*self.header.pinned, trial.number])))

    def stop(self, trial: Trial) -> None:
        self.note(trial, target=trial.epochs, ended="stopped")

    def note(self, trial: Trial, **facts: Any) -> None:
        """Set plain fields of a trial, such as `target` or `setup_seconds`."""
        for key, value in facts.items():
            self._write(trial, key, value)
            setattr(trial, key, value)

    def add_epoch(self, trial: Trial, number: int, epoch: Epoch, clock: float) -> None:
        """Record an epoch. One that is known is ignored, or replaced if its metrics differ."""
        if number <= trial.epochs:
            if trial.history[number - 1].metrics == epoch.metrics:
                return
            self._write(trial, "revision", trial.revision + 1)
            for stale in range(trial.epochs, number - 1, -1):
                self._write(trial, f"epoch:{stale}", None)
            # In this order, so that the mirror's thread never sees old epochs in a new revision.
            trial.history, trial.clock = trial.history[: number - 1], trial.clock[: number - 1]
            trial.revision += 1
        if number > trial.target:
            # The record was cut off, and the trial's checkpoints hold later epochs than it does.
            self.note(trial, target=number)
        self._write(trial, f"epoch:{number}", {**vars(epoch), "clock": clock})
        trial.clock.append(clock)
        trial.history.append(epoch)

    def name_checkpoints(self, trial: Trial, named: dict[int, str]) -> None:
        """Say which of a trial's checkpoints count. Any other may go once this is stored."""
        if trial.number in self._open:
            self._storage.set_trial_user_attr(self._ids[trial.number], _CHECKPOINTS, named)
        else:
            self.annotate(f"{_CHECKPOINTS}{trial.number}", named)
        trial.checkpoints = named

    def together(self) -> AbstractContextManager[object]:
        """All of this block's changes are stored, or none."""
        return self._storage.log.turn if isinstance(self._storage, Journal) else nullcontext()

    def flush(self, lag: float = 0, check: Callable[[], None] = lambda: None) -> None:
        """See `Log.flush`. Raises if the record cannot be written, or has another driver now."""
        if isinstance(self._storage, Journal):
            self._storage.log.flush(lag, check)

    def set_failure(self, trial: Trial, failure: Failure | None) -> None:
        self._write(trial, "failure", asdict(failure) if failure else None)
        trial.failure = failure

    def close_if_ended(self, trial: Trial) -> None:
        """Finish a completed or diverged trial in Optuna, after which it cannot be changed."""
        if trial.number not in self._open or self.state(trial) not in ("completed", "diverged"):
            return
        if trial.failure:
            self._storage.set_trial_state_values(self._ids[trial.number], TrialState.FAIL)
        else:
            values = [trial.best_metrics(self.goal)[name] for name in self.goal.directions]
            self._storage.set_trial_state_values(
                self._ids[trial.number], TrialState.COMPLETE, values
            )
        self._open.remove(trial.number)

    def _write(self, trial: Trial, key: str, value: Any) -> None:
        self._storage.set_trial_user_attr(self._ids[trial.number], key, value)
        self.changed.append(trial.number)


def _kinds_by(space: Space) -> list[str]:
    return list(filter(None, [space.capabilities.ensemble_by]))


def _read_trial(frozen: FrozenTrial) -> Trial:
    facts = frozen.user_attrs
    trial = Trial(
        frozen.number,
        frozen.params,
        **{key: value for key, value in facts.items() if ":" not in key and key != "failure"},
    )
    while epoch := facts.get(f"epoch:{trial.epochs + 1}"):
        trial.history.append(Epoch(epoch["metrics"], epoch["seconds"], epoch["ended"]))
        trial.clock.append(epoch["clock"])
    if facts.get("failure"):
        trial.failure = Failure(**facts["failure"])
    return trial
