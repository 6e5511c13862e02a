"""`trocar train`: training one configuration in this process, without Ray or MLflow."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from trocar.console.terminal import say
from trocar.errors import RunError, disk_full
from trocar.execution.input_files import InputFiles
from trocar.execution.preflight import inspect_data
from trocar.execution.signals import Signals
from trocar.execution.splitting import plan_splitting
from trocar.store.defaults import FormerDefaults, reports_in_format_2
from trocar.store.home import Home, HomePath
from trocar.text import breach_text, duration, number
from trocar.tracking.models.parents import fetch_parents
from trocar_spaces import Overrides, Space, load_space
from trocar_spaces.paths import substitute
from trocar_spaces.tree import to_params
from trocar_spaces.validation import valid_default
from trocar_trainables import InputError
from trocar_trainables.hashing import digest
from trocar_trainables.pipeline import BUILT_IN
from trocar_trainables.runtime.checkpoints import Checkpoints, Epoch
from trocar_trainables.runtime.failures import Failure
from trocar_trainables.runtime.leg import Leg, Progress
from trocar_trainables.runtime.recipe import Recipe, best_device


def train(space: str | Path, overrides: Overrides = (), *, home: HomePath = None) -> dict[str, Any]:
    """Train a space's default configuration to full length. The same call again resumes it.

    After a change to your code or weights, it starts afresh in another folder.

    Args:
        space: The path of a space file, or the name of a shipped space.
        overrides: Changes to the space, as words such as `budget.trials=80`, or as a mapping from
            dotted keys to values.
        home: The home folder. Left out, it is `TROCAR_HOME` or `./trocar-home`.

    Returns:
        The `params` that were trained, the `history` of each epoch's metrics, and the best `epoch`
        with its `value` and the path of its `checkpoint`.

    Raises:
        InputError: The space or the data is wrong.
        RunError: The pipeline raised an error, training diverged, or the disk is full.
        Interrupted: Ctrl-C, SIGTERM or a hang-up stopped it.
    """
    loaded, place = load_space(space, overrides), Home.at(home)
    summary = inspect_data(loaded, place)
    goal, epochs = loaded.goal, loaded.budget.epochs
    params = to_params(loaded.tree, valid_default(loaded))
    parents = fetch_parents(loaded, place, {})[1]
    local = substitute(params, parents)
    recipe, checkpoints = _find_training(loaded, local, place, summary and summary.fingerprint)
    recipe, checkpoints = _as_stored(recipe, checkpoints)
    if parents:
        recipe = replace(recipe, fold=plan_splitting(loaded, place, parents.values()).search)
    checkpoints.directory.mkdir(parents=True, exist_ok=True)
    history: dict[int, Epoch] = {}
    failures: list[Failure] = []

    def report(progress: Progress) -> None:
        history.update(progress.epochs)
        failures.extend(filter(None, [progress.failure]))
        for index, epoch in progress.epochs.items():
            shown = (name for name in epoch.metrics if name in goal.metrics or "loss" in name)
            scores = ", ".join(f"{name} {number(epoch.metrics[name])}" for name in shown)
            say(f"epoch {index}/{epochs}: {scores} ({duration(epoch.seconds)})")

    device = best_device(loaded.resources.gpus)
    say(f"Training {loaded.name} on {device}, in {checkpoints.directory}")
    with Signals().handled():
        Leg(recipe, checkpoints, epochs).run(device, report)
    for failure in failures:
        if failure.kind == "disk_full":
            raise disk_full(place.root)
        if failure.is_bad_input:
            raise InputError(failure.cause)
        raise RunError(failure.traceback or f"Training diverged: {failure.cause}.")
    metrics = [epoch.metrics for epoch in history.values()]
    best = recipe.goal.best_epoch(metrics)
    value = metrics[best - 1][goal.objective]
    breach = breach_text(goal.broken(metrics[best - 1]))
    score = f"{goal.objective} {number(value)} at epoch {best}{breach}"
    say(f"Best: {score}, in {checkpoints.path(best)}")
    return {
        "params": params,
        "history": metrics,
        "epoch": best,
        "value": value,
        "checkpoint": checkpoints.path(best),
    }


def _as_stored(recipe: Recipe, checkpoints: Checkpoints) -> tuple[Recipe, Checkpoints]:
    """An earlier release kept another epoch of a training that never met its constraints."""
    # Reading a checkpoint checks all its files, and without constraints the epoch is the same.
    folders = checkpoints.folders() if recipe.goal.limits else []
    stored = [checkpoints.at(int(folder.name[6:])) for folder in folders]
    if stored and (latest := stored[-1]):
        history = [epoch.metrics for epoch in latest.history]
        former = replace(recipe.goal, keeps_closest=True)
        kept = {len(each.history) for each in stored if each}
        if recipe.goal.best_epoch(history) not in kept and former.best_epoch(history) in kept:
            return replace(recipe, goal=former), replace(checkpoints, goal=former)
    return recipe, checkpoints


def _find_training(
    space: Space, params: dict[str, Any], home: Home, fingerprint: object
) -> tuple[Recipe, Checkpoints]:
    """The recipe and its checkpoints, in a folder named by a hash of what affects the result."""
    recipe = space.recipe(params, space.search.seed, home.cache)

    def checkpoints(*parts: Any) -> Checkpoints:
        identity = digest([repr(replace(recipe, code=[], cache=Path())), fingerprint, *parts])
        folder = home.root / "trainings" / f"{space.name}-{identity[:8]}"
        return Checkpoints(folder, identity, space.goal)

    if (format_1 := checkpoints()).directory.exists():
        former = FormerDefaults(space, [], began_as=1).restore(params)
        return replace(recipe, params=former, metrics_version=1), format_1
    inputs = InputFiles(space, home.cache).hashes, space.capabilities.metrics_version
    if space.pipeline == "reports":
        format_2 = checkpoints(*inputs, reports_in_format_2(space.resolve(params)))
        if format_2.directory.exists():
            former = FormerDefaults(space, [], began_as=2).restore(params)
            return replace(recipe, params=former), format_2
    # The defaults of the user's own pipeline are in its files.
    return recipe, checkpoints(
        *inputs, space.resolve(params) if space.pipeline in BUILT_IN else None
    )
