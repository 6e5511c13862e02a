"""Reading a record of format 1 (release 0.1.0) or 2 (release 0.2.0) as one of the present format.

Reading changes nothing, so a user who may not write can open a sweep. The driver that next runs it
writes the header anew, and calls `complete`.
"""

import json
import sys
from collections.abc import Callable
from contextlib import redirect_stdout, suppress
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

import yaml

from trocar.storage.sweep import SweepStore
from trocar.store.defaults import FormerDefaults, Params
from trocar.store.header import FORMAT
from trocar.store.trial import Trial
from trocar_spaces import Space
from trocar_spaces.validation import wider_bounds
from trocar_trainables import InputError
from trocar_trainables.hashing import digest
from trocar_trainables.pipeline import Capabilities, find_pipeline
from trocar_trainables.runtime.goal import Goal
from trocar_trainables.user_code.imports import add_code

if TYPE_CHECKING:
    from trocar.store.record import Record

_FORMAT_1_PARAMS = "format_1_params"
"""The study attribute with format-1 trials' resolved parameters. Finished trials are read-only."""
_PRUNED = "pruned.json"
"""Where format 2 noted the trials that were given up."""


def upgrade_header(stored: dict[str, Any]) -> dict[str, Any]:
    if stored["format"] > FORMAT:
        raise InputError("this sweep was recorded by a newer trocar. Upgrade to open it.")
    header = dict(stored)
    if stored["format"] == 1:
        environment = {"versions": header.pop("versions"), "files": {}}
        header |= {"environments": [environment], "metrics_version": 1, "began_as": 1}
    implied = {
        "keeps_closest": header["began_as"] < 3,
        "keeps_all": header["began_as"] == 1,
    }
    return implied | header | {"format": FORMAT}


def upgrade_trials(trials: list[Trial], attributes: dict[str, Any]) -> None:
    for number, resolved in attributes.get(_FORMAT_1_PARAMS, {}).items():
        trials[int(number)].resolved = resolved
    for trial in trials:
        if trial.history and not trial.environments:
            # Format 1 knew one environment only.
            trial.environments = [0]


def implied_checkpoints(trial: Trial, goal: Goal) -> dict[int, str]:
    """Formats 1 and 2 named none. A trial had its latest and its best, if they were not removed."""
    epochs = (trial.best_epoch(goal), trial.epochs) if trial.history else ()
    return {epoch: f"epoch-{epoch:04d}" for epoch in epochs}


def complete(record: "Record", store: SweepStore) -> None:
    """Store in the record what an earlier format left out of it. This needs the pipeline."""
    if record.header.began_as == 1 and any(t.resolved is None for t in record.trials):
        for trial in record.trials:
            trial.resolved = record.resolved(trial)
        record.annotate(_FORMAT_1_PARAMS, {str(t.number): t.resolved for t in record.trials})
    if saved := store.notes.read(_PRUNED):
        # Without this, a trial that was given up is merely trained again.
        with suppress(ValueError):
            pruned = json.loads(saved)
            named = (t for t in record.trials if t.number in pruned["trials"] and t.scored)
            stored = {t: record.checkpoints(store, t).stored() for t in named}
            gone = [t for t in stored if t.checkpoints.get(t.epochs) not in stored[t]]
            record.give_up(gone, digest(pruned["budget"]))
        store.notes.delete(_PRUNED)


@cache
def find_kinds_by(pipeline: str, code: tuple[str, ...]) -> list[str] | None:
    """Formats 1 and 2 did not store `ensemble_by`, so the pipeline is asked, if it is here."""
    add_code(code)
    with suppress(Exception, SystemExit):
        return list(filter(None, [Capabilities.of(find_pipeline(pipeline)).ensemble_by]))
    return None


def find_wider_bounds(space: Space) -> dict[str, list[float]]:
    """Format 1 stored none, so the pipeline is asked."""
    try:
        # What the user's module prints on import must not end up in `status --json`.
        with redirect_stdout(sys.stderr):
            return wider_bounds(space)
    except (Exception, SystemExit):
        # The user's code may be missing here, or raise anything.
        return wider_bounds(space, ask_pipeline=False)


def with_former_defaults(
    space: Space, stored: list[tuple[Params, Params]], began_as: int
) -> Callable[[Params], Params]:
    """`FormerDefaults.restore`, given also the built-in pipelines' defaults in earlier formats."""
    model = space.pipeline_class().Params
    formats = range(began_as, FORMAT) if model.__module__.startswith("trocar_trainables.") else ()
    files = (Path(__file__).with_name(f"format_{each}_defaults.yaml") for each in formats)
    examples = [
        (example["given"], example["resolved"])
        for file in files
        for example in yaml.safe_load(file.read_bytes())[model.__name__]
    ]
    defaults = FormerDefaults(space, [*stored, *examples])

    def restore(params: Params) -> Params:
        if examples and params.get("normalization") is None:
            # Its `null` asks for the default, just as leaving it out does.
            params = {key: value for key, value in params.items() if key != "normalization"}
        return defaults.restore(params)

    return restore
