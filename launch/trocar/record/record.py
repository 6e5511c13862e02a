"""A sweep's record: an Optuna study that everything else is derived from.

Each change is one line of the journal, so a driver killed at any moment leaves a valid record. A
paused, stopped or failed trial stays RUNNING for Optuna, because a later run may carry it on, and
Optuna's finished trials cannot be changed.
"""

import uuid
from dataclasses import asdict, dataclass, replace
from typing import Any, Literal

import optuna
from optuna.distributions import (
    BaseDistribution,
    CategoricalDistribution,
    FloatDistribution,
    IntDistribution,
)
from optuna.trial import FrozenTrial, TrialState

from trocar.home import SweepFolder
from trocar.record.journal import is_running, open_storage
from trocar.record.trial import Trial
from trocar_spaces import Space
from trocar_spaces.tree import Choices, Dimension, Range, dimensions, to_params
from trocar_trainables import InputError
from trocar_trainables.checkpoints import Checkpoints, Epoch
from trocar_trainables.failures import Failure
from trocar_trainables.goal import Goal
from trocar_trainables.stages import digest

FORMAT = 1

State = Literal["running", "paused", "stopped", "completed", "diverged", "failed"]

_STUDY = "sweep"

optuna.logging.set_verbosity(optuna.logging.WARNING)


@dataclass(frozen=True)
class Header:
    """What is known of the sweep as a whole. It is rewritten when a run starts and ends."""

    id: str
    space: dict[str, Any]
    directions: dict[str, str]
    fingerprint: str | None
    versions: dict[str, str]
    finished: bool = False
    seconds: float = 0
    format: int = FORMAT


def distribution(dimension: Dimension) -> BaseDistribution:
    if not isinstance(dimension, Range):
        return CategoricalDistribution(list(dimension.options))
    if dimension.integer:
        return IntDistribution(int(dimension.low), int(dimension.high))
    return FloatDistribution(dimension.low, dimension.high, log=dimension.log)


class Record:
    """Reading a record needs neither its pipeline nor its data."""

    def __init__(self, study: optuna.Study, running: bool = True) -> None:
        self._study = study
        self._storage = study._storage
        self.running = running
        header = study.user_attrs["header"]
        if header["format"] > FORMAT:
            raise InputError("this sweep was recorded by a newer trocar. Upgrade to open it.")
        self._adopt(Header(**header))
        frozen = study.get_trials(deepcopy=False)
        self.trials = [_read_trial(trial) for trial in frozen]
        self.changed: list[int] = []
        """The number of the trial behind each change since opening, for whoever keeps a cache."""
        self._ids = [trial._trial_id for trial in frozen]
        self._open = {trial.number for trial in frozen if not trial.state.is_finished()}

    def _adopt(self, header: Header) -> None:
        self.header = header
        self.space = Space.model_validate(header.space)
        limits = {metric: limit.bounds for metric, limit in self.space.constraints.items()}
        self.goal = Goal(header.directions, limits)
        self.distributions = {
            node.name: distribution(node) for node, _ in dimensions(self.space.tree)
        }

    @staticmethod
    def create(
        storage: optuna.storages.BaseStorage,
        space: Space,
        fingerprint: str | None = None,
        versions: dict[str, str] | None = None,
    ) -> "Record":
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
            sweep_id, space.model_dump(mode="json"), directions, fingerprint, versions or {}
        )
        study.set_user_attr("header", asdict(header))
        return Record(study)

    @staticmethod
    def open(storage: optuna.storages.BaseStorage, running: bool = True) -> "Record | None":
        if _STUDY not in optuna.get_all_study_names(storage):
            return None
        sampler = optuna.samplers.RandomSampler()
        study = optuna.load_study(study_name=_STUDY, storage=storage, sampler=sampler)
        return Record(study, running) if "header" in study.user_attrs else None

    @staticmethod
    def read(folder: SweepFolder) -> "Record":
        """A snapshot, which is safe to take while the sweep runs."""
        if record := Record.open(open_storage(folder), is_running(folder)):
            return record
        raise InputError(f"the sweep {folder.root.name!r} has not started yet.")

    @property
    def searched(self) -> list[Trial]:
        """The trials of the search, without the repeats that confirm its finalists."""
        return [trial for trial in self.trials if trial.confirms is None]

    @property
    def failed(self) -> list[Trial]:
        return [trial for trial in self.trials if self.state(trial) == "failed"]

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
        if trial.epochs >= self.space.budget.epochs:
            return "completed"
        if self.header.finished:
            return "stopped"
        return "running" if self.running and trial.epochs < trial.target else "paused"

    def checkpoints(self, folder: SweepFolder, trial: Trial) -> Checkpoints:
        space = self.space
        setting = [space.pipeline, self.header.fingerprint or space.data, space.budget.epochs]
        identity = digest([trial.identity, *setting])
        return Checkpoints(folder.trial(trial.number), identity, self.goal)

    def update(self, **changes: Any) -> None:
        header = replace(self.header, **changes)
        self._study.set_user_attr("header", asdict(header))
        self._adopt(header)

    def add_trial(
        self, choices: Choices, target: int, seed: int | None = None, confirms: int | None = None
    ) -> Trial:
        seed = self.space.search.seed if seed is None else seed
        params = to_params(self.space.tree, choices)
        template = optuna.create_trial(
            state=TrialState.RUNNING,
            params=choices,
            distributions={name: self.distributions[name] for name in choices},
            user_attrs={"params": params, "seed": seed, "confirms": confirms, "target": target},
        )
        self._ids.append(self._storage.create_new_trial(self._study._study_id, template))
        trial = Trial(len(self.trials), choices, params, seed, confirms, target)
        self._open.add(trial.number)
        self.trials.append(trial)
        return trial

    def note(self, trial: Trial, **facts: float) -> None:
        """Set `target`, `setup_seconds` or `gpu_memory`."""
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
            # Its checkpoints remember more than a record that was cut off.
            self.note(trial, target=number)
        self._write(trial, f"epoch:{number}", {**vars(epoch), "clock": clock})
        trial.clock.append(clock)
        trial.history.append(epoch)

    def set_failure(self, trial: Trial, failure: Failure | None) -> None:
        self._write(trial, "failure", asdict(failure) if failure else None)
        trial.failure = failure

    def settle(self, trial: Trial) -> None:
        """If a trial has completed or diverged, tell Optuna. It can then change no more."""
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
