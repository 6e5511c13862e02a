"""Choosing among the models that a script has logged."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from trocar.storage.sweep import SweepStore
from trocar.store.record import Record
from trocar.store.trial import Trial
from trocar.tracking.elsewhere import CopiedSweep
from trocar.tracking.logged import Logged
from trocar_trainables import InputError
from trocar_trainables.wording import some


@dataclass(frozen=True)
class LoggedModel:
    name: str
    folder: Path | str
    """Or its URI, if only MLflow has it."""
    note: str
    """A sentence on which epoch it is from."""

    @staticmethod
    def pick(record: Record, store: SweepStore, trial: Trial, name: str | None) -> "LoggedModel":
        """Of those with this name, the best epoch's if each epoch has one, or else the last."""
        logged, best = Logged.of(store, trial), trial.best_epoch(record.goal)
        models: Mapping[str, Sequence[Path | str]]
        if isinstance(store, CopiedSweep):
            models, where, which = store.models(trial), "its run", "the last"
        else:
            models, where, which = logged.models(), str(logged.workplace.address()), "the only one"
        if not models:
            raise InputError(
                f"trial {trial.number} is {record.state(trial)}, and has logged no MLflow model. "
                "Have the script log one, as with mlflow.pytorch.log_model(model, name='model'), "
                "and sweep again under another name. The trial's files are in "
                f"{where}."
            )
        if name is None and len(models) == 1:
            (name,) = models
        if name is None or name not in models:
            raise InputError(
                f"trial {trial.number}, whose best epoch is {best}, has logged these models: "
                f"{some(models, 50)}. Choose one with --logged-model."
            )
        folders = models[name]
        if len(folders) == trial.epochs > 1:
            note = (
                f"The script logged {len(folders)} models in as many epochs: this is number {best}."
            )
            return LoggedModel(name, folders[best - 1], note)
        which = f"the last of {len(folders)}" if folders[1:] else which
        note = f"The model is {which} of its name, and is not known to be the one with that score."
        return LoggedModel(name, folders[-1], note)
