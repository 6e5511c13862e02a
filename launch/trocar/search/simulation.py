"""Running the real planner and sampler on a function, without Ray and without training."""

import copy
import math
from collections import deque
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import optuna
from pydantic import BaseModel, ConfigDict, ValidationError

from trocar.search.planner import Planner
from trocar.store.record import Record
from trocar.store.trial import Trial
from trocar_spaces import Space
from trocar_trainables import InputError
from trocar_trainables.runtime.checkpoints import Epoch
from trocar_trainables.runtime.failures import Failure
from trocar_trainables.settings import describe


class SimulatedPipeline:
    """Takes the place of a pipeline. It accepts any parameters, and has one metric."""

    class Params(BaseModel):
        model_config = ConfigDict(extra="allow")

    metrics = {"score": "max"}


@dataclass(frozen=True)
class SimulatedTrial:
    """A configuration that a simulation tried, with its score after each epoch."""

    params: dict[str, Any]
    scores: list[float]
    diverged: bool


def simulate(
    space: Mapping[str, Any],
    curve: Callable[[dict[str, Any], int], float],
    *,
    workers: int,
    epochs: int,
) -> list[SimulatedTrial]:
    """Run a search on a function that stands for training.

    All epochs take equally long, so the workers finish theirs in turn. The search is not told
    when the epochs will run out.

    Args:
        space: The keys of a space file, such as `{"params": {...}, "budget": {"epochs": 50}}`.
            Trials are unlimited unless the budget gives `trials` or the space is a grid.
            `pipeline`, `data`, `objective` and `resources` have no effect.
        curve: Given a trial's parameters and an epoch, counted from 1, returns the score. Higher
            is better, and a score that is not finite ends the trial as diverged. It is called
            once for each epoch spent, in order.
        workers: How many trials train at once.
        epochs: How many epochs to spend, over all trials. Fewer are spent if the search ends.

    Returns:
        The trials that had at least one epoch, in the order in which they started.

    Raises:
        InputError: The space is invalid or has `budget.hours`, `constraints` or
            `search.warm_start`, or `workers` or `epochs` is below 1.
    """
    if workers < 1 or epochs < 1:
        raise InputError(f"workers and epochs must be at least 1 (got {workers} and {epochs}).")
    record = Record.create(optuna.storages.InMemoryStorage(), _read(space, epochs + workers))
    planner = Planner(record)
    training: deque[Trial] = deque()
    for spent in range(epochs):
        while len(training) < workers and (trial := planner.next_leg([t.number for t in training])):
            training.append(trial)
        if not training:
            break
        trial = training.popleft()
        score = float(curve(copy.deepcopy(trial.params), trial.epochs + 1))
        if not math.isfinite(score):
            record.set_failure(trial, Failure("diverged", f"the score is {score}"))
            continue
        record.add_epoch(trial, trial.epochs + 1, Epoch({"score": score}, 1, 0), spent / workers)
        if trial.epochs < trial.target:
            training.append(trial)
    return [
        SimulatedTrial(t.params, [epoch.metrics["score"] for epoch in t.history], bool(t.failure))
        for t in record.trials
        if t.history or t.failure
    ]


def _read(given: Mapping[str, Any], most_trials: int) -> Space:
    fixed = {"name": "simulated", "pipeline": f"{__name__}:SimulatedPipeline", "objective": "score"}
    try:
        space = Space.model_validate({**given, **fixed})
    except ValidationError as error:
        raise InputError(*describe(error)) from None
    unsupported = {
        "budget.hours": space.budget.hours,
        "constraints": space.constraints,
        "search.warm_start": space.search.warm_start,
    }
    if keys := [key for key, value in unsupported.items() if value]:
        raise InputError(f"{', '.join(keys)}: cannot be simulated. Leave it out.")
    if space.budget.trials or space.is_grid:
        return space
    return space.model_copy(
        update={"budget": space.budget.model_copy(update={"trials": most_trials})}
    )
