"""Training one configuration in this process, without Ray or MLflow."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from trocar.engine.inspection import inspect_data
from trocar.engine.signals import Signals
from trocar.errors import RunError, disk_full
from trocar.home import Home, HomePath
from trocar.terminal import say
from trocar.values import duration, number
from trocar_spaces import load_space
from trocar_spaces.overrides import Overrides
from trocar_spaces.tree import to_params
from trocar_trainables import InputError
from trocar_trainables.checkpoints import Checkpoints, Epoch
from trocar_trainables.failures import Failure
from trocar_trainables.leg import Leg, Progress
from trocar_trainables.recipe import best_device
from trocar_trainables.stages import digest

_NO_TIMEOUT = 10**8


def train(space: str | Path, overrides: Overrides = (), *, home: HomePath = None) -> dict[str, Any]:
    """Train a space's default configuration to full length. The same call again resumes it.

    Returns its `params`, its `history` of metrics, and its best `epoch`, `value` and `checkpoint`.
    """
    loaded, place = load_space(space, overrides), Home.at(home)
    summary = inspect_data(loaded, place)
    goal, epochs = loaded.goal, loaded.budget.epochs
    params = to_params(loaded.tree, loaded.default_choices())
    recipe = loaded.recipe(params, loaded.search.seed, place.cache)
    identity = digest(
        [repr(replace(recipe, code=[], cache=Path())), summary and summary.fingerprint]
    )
    checkpoints = Checkpoints(
        place.root / "trainings" / f"{loaded.name}-{identity[:8]}", identity, goal
    )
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

    device = "cpu" if loaded.resources.gpus == 0 else best_device()
    say(f"Training {loaded.name} on {device}, in {checkpoints.directory}")
    say("(Delete that folder to start afresh, for instance after changing your code.)")
    with Signals().handled():
        Leg(recipe, checkpoints, epochs, _NO_TIMEOUT).run(device, report)
    for failure in failures:
        if failure.kind == "disk_full":
            raise disk_full(place.root)
        if failure.is_bad_input:
            raise InputError(failure.cause)
        raise RunError(failure.traceback or f"Training diverged: {failure.cause}.")
    metrics = [epoch.metrics for epoch in history.values()]
    best = goal.best_epoch(metrics)
    value = metrics[best - 1][goal.objective]
    say(f"Best: {goal.objective} {number(value)} at epoch {best}, in {checkpoints.path(best)}")
    return {
        "params": params,
        "history": metrics,
        "epoch": best,
        "value": value,
        "checkpoint": checkpoints.path(best),
    }
