"""`trocar train`: training one configuration on this machine, without Ray or MLflow."""

import os
from dataclasses import replace
from pathlib import Path
from typing import Any

from trocar.console.terminal import say
from trocar.execution.executor import DirectExecutor, run_alone
from trocar.execution.input_files import InputFiles
from trocar.execution.local import LocalExecutor
from trocar.execution.preflight import inspect_data
from trocar.execution.signals import Signals
from trocar.execution.splitting import plan_splitting
from trocar.storage.home import Home, HomePath
from trocar.store.migrations.training import find_training
from trocar.text import breach_text, duration, number
from trocar.tracking.models.parents import fetch_parents
from trocar_spaces import Overrides, Space, load_space
from trocar_spaces.space import TRAINING_KEYS
from trocar_spaces.tree import to_params
from trocar_spaces.validation import valid_default
from trocar_trainables.hashing import digest
from trocar_trainables.paths import substitute
from trocar_trainables.runtime.checkpoints import Checkpoints, Epoch
from trocar_trainables.runtime.leg import Leg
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
    recipe, checkpoints = _training(loaded, local, place, summary and summary.fingerprint)
    if parents:
        recipe = replace(recipe, fold=plan_splitting(loaded, place, parents.values()).search)

    def show(new: dict[int, Epoch]) -> None:
        for index, epoch in new.items():
            shown = (name for name in epoch.metrics if name in goal.metrics or "loss" in name)
            scores = ", ".join(f"{name} {number(epoch.metrics[name])}" for name in shown)
            say(f"epoch {index}/{epochs}: {scores} ({duration(epoch.seconds)})")

    executor: LocalExecutor | DirectExecutor
    if script := loaded.script:
        executor = LocalExecutor.alone(loaded)
    else:
        executor = DirectExecutor(best_device(loaded.resources.gpus))
    say(f"Training {loaded.name} on {executor.device}, in {checkpoints.objects.address()}")
    if executor.device == "cpu" and loaded.resources.cpus and "OMP_NUM_THREADS" not in os.environ:
        say(
            "This uses all cores, so it rounds otherwise than a sweep's trial, and its score may "
            f"differ. To repeat that trial, set OMP_NUM_THREADS={int(loaded.resources.cpus) or 1}."
        )
    with Signals().handled():
        leg = Leg(recipe, checkpoints, epochs, libraries=script.libraries() if script else None)
        history, checkpoints = run_alone(leg, executor, place, show)
    metrics = [epoch.metrics for epoch in history]
    best = recipe.goal.best_epoch(metrics)
    value = metrics[best - 1][goal.objective]
    breach = breach_text(goal.broken(metrics[best - 1]))
    score = f"{goal.objective} {number(value)} at epoch {best}{breach}"
    kept = f"{checkpoints.named[best]}/" if loaded.can_pause else ""
    say(f"Best: {score}, in {checkpoints.objects.address(kept)}")
    return {
        "params": params,
        "history": metrics,
        "epoch": best,
        "value": value,
        "checkpoint": checkpoints.objects.fetch(kept),
    }


def _training(
    space: Space, params: dict[str, Any], home: Home, fingerprint: object
) -> tuple[Recipe, Checkpoints]:
    """The recipe and its checkpoints, in a folder named by a hash of what affects the result."""
    recipe = space.recipe(params, space.search.seed, home.cache)

    def checkpoints(*parts: Any) -> Checkpoints:
        identity = digest([repr(replace(recipe, code=[], cache=Path())), fingerprint, *parts])
        return Checkpoints(home.training(space.name, identity), identity, space.goal)

    inputs = [InputFiles(space, home.cache).hashes, space.capabilities.metrics_version]
    if space.script:
        inputs.append(space.model_dump(mode="json", include=TRAINING_KEYS - {"folder"}))
    return find_training(space, recipe, inputs, checkpoints)
