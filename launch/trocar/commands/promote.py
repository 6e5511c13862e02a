"""`trocar promote`: registering a sweep's winner."""

import tempfile
from pathlib import Path

from trocar.console.terminal import say
from trocar.execution.input_files import InputFiles
from trocar.execution.preflight import inspect_data
from trocar.promotion.candidate import Candidate
from trocar.promotion.gate import Gate
from trocar.promotion.promoter import Promoter, Promotion, ScriptPromoter
from trocar.promotion.refit import train_refit
from trocar.storage.home import Home, HomePath
from trocar.tracking.elsewhere import CopiedSweep, find_sweep
from trocar.tracking.mirror.thread import forgotten_server, sync
from trocar.tracking.models.registry import Registry, require_legal_name
from trocar.tracking.server import Server
from trocar_trainables import InputError


def promote(
    sweep: str,
    name: str,
    *,
    trial: int | None = None,
    logged_model: str | None = None,
    ensemble: bool = False,
    refit: bool = False,
    data: str | Path | None = None,
    force: bool = False,
    confidence: float = Gate.confidence,
    margin: float = Gate.margin,
    home: HomePath = None,
) -> Promotion:
    """Register a sweep's winner, and make it the champion if the gate finds it better.

    Args:
        sweep: The sweep's name. If the home lacks it, it is read from MLflow.
        name: The registered model's name. The first version under it becomes its champion.
        trial: The number of a trial to promote in place of the winner.
        logged_model: The name of the model to promote, if a script has logged several.
        ensemble: Promote the mean of the winner's folds. For a sweep without folds, that of the
            best trials for each value of the pipeline's `ensemble_by`.
        refit: After folds, train the winner on all training and validation videos, in this
            process, and promote that.
        data: A copy of the sweep's data, for a machine that does not have it at the same path.
        force: Make it the champion even if the gate refuses. This is recorded.
        confidence: How sure the gate must be that the champion's first challenger is better.
        margin: The most that a class's score may fall, unless noise explains it.
        home: The home. Left out, it is `TROCAR_HOME` or else `./trocar-home`.

    Returns:
        The version's number, whether it is the champion, and why. A model that the gate refuses
        becomes the challenger, which is no error.

    Raises:
        InputError: The sweep, trial or checkpoint does not exist, the data has changed, the
            pipeline cannot export, a script has logged no model, or MLflow cannot be reached.
        RunError: The export does not reproduce its trial, or MLflow failed. No alias has moved.
    """
    place = Home.at(home)
    require_legal_name(name)
    store = find_sweep(place, sweep)
    if server := forgotten_server(store):
        raise InputError(
            f"the runs of {sweep} are in MLflow at {server}, where {name} may have a champion. Set "
            f"MLFLOW_TRACKING_URI to that or, for the home's own MLflow, to {Server(place).name}."
        )
    candidate = Candidate.pick(store, trial, ensemble, refit).with_logged(logged_model)
    registry = Registry(store.home)
    if not isinstance(store, CopiedSweep):
        sync(place, sweep)
    candidate = candidate.with_data(data)
    say(f"Promoting {candidate.describe()}.")
    for member in [] if refit else candidate.trials:
        if (state := candidate.record.state(member)) != "completed":
            say(f"Trial {member.number} is {state}, and has not been trained to full length.")
    if not candidate.record.header.finished:
        say("The sweep has not finished, and may yet find a better one.")
    summary = None if candidate.logged else inspect_data(candidate.record.space, store.home)
    if (summary and summary.fingerprint) != candidate.record.header.fingerprint:
        raise InputError(
            f"--data {data} differs from the data that {sweep} ran on. Give an exact copy."
            if data
            else f"the data has changed since {sweep} ran, so its validation frames may have been "
            "trained on. Restore the data, or sweep again under another name."
        )
    if refit:
        _refit(candidate)
    with registry.changing(), tempfile.TemporaryDirectory() as scratch:
        promoter = ScriptPromoter if candidate.logged else Promoter
        promotion = promoter(registry, candidate, name, Path(scratch)).run(
            Gate(confidence, margin), force
        )
    if promotion.is_champion:
        say(f"Version {promotion.version} is the champion of {name}.")
        predict = store.home.command("predict", name, "INPUT", "--out", "predictions")
        load = f"load models:/{name}@champion from MLflow at {registry.server.name}"
        say(f"Next: {load if candidate.logged else predict}")
    else:
        say(f"Refused. Version {promotion.version} is the challenger; --force overrides the gate.")
    return promotion


def _refit(candidate: Candidate) -> None:
    """Train before the registry is locked, with the code and weights that the folds had."""
    record, home = candidate.record, candidate.home
    if edited := InputFiles(record.space, home.cache).changed_since(record.header.environments[-1]):
        raise InputError(
            f"{', '.join(edited)} changed after the folds were trained, so a refit would be "
            "another model. Undo that, or sweep again under another name."
        )
    train_refit(record, candidate.trials[0], candidate.store)
