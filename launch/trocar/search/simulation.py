"""Running the real planner and sampler on a function, without Ray and without training."""

import copy
import heapq
import math
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import count, islice
from typing import Any, Protocol

import optuna
from pydantic import BaseModel, ConfigDict, ValidationError

from trocar.search.planner import Planner
from trocar.store.record import Record
from trocar_spaces import Space
from trocar_trainables import InputError
from trocar_trainables.runtime.checkpoints import Epoch
from trocar_trainables.runtime.failures import Failure
from trocar_trainables.settings import describe

Params = dict[str, Any]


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
    pausing: bool = True,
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
        pausing: False stands for a script that can only be stopped.

    Returns:
        The trials that had at least one epoch, in the order in which they started.

    Raises:
        InputError: The space is invalid or has `budget.hours`, `constraints` or
            `search.warm_start`, or `workers` or `epochs` is below 1.
    """
    if workers < 1 or epochs < 1:
        raise InputError(f"workers and epochs must be at least 1 (got {workers} and {epochs}).")
    sweep = SimulatedSweep(space, epochs + workers, pausing=pausing)
    for _ in islice(train(sweep, lambda _, params, epoch: curve(params, epoch), workers), epochs):
        pass
    return [
        SimulatedTrial(t.params, [epoch.metrics["score"] for epoch in t.history], bool(t.failure))
        for t in sweep.record.trials
        if t.history or t.failure
    ]


class Scheduler(Protocol):
    """What simulated workers ask of a search."""

    def assign(self) -> tuple[int, Params] | None:
        """The number and the parameters of the trial for a free worker, if there is one."""

    def report(self, number: int, epoch: int, score: float, seconds: float) -> bool:
        """Hear of an epoch, and say whether its worker goes on with the trial."""


def train(
    scheduler: Scheduler,
    curve: Callable[[int, Params, int], float],
    workers: int,
    seconds: Callable[[Params], float] = lambda params: 1,
    start_up: float = 0,
) -> Iterator[float]:
    """Keep workers busy until the search ends. After each epoch, yield the time of all workers.

    `curve` is given a trial's number, its parameters and an epoch. An epoch takes `seconds`, and
    the first of a leg takes `start_up` longer.
    """
    now = spent = 0.0
    turns, trained = count(), Counter[int]()
    busy: list[tuple[float, int, float, int, Params]] = []

    def begin(number: int, params: Params, wait: float) -> None:
        took = wait + seconds(params)
        heapq.heappush(busy, (now + took, next(turns), took, number, params))

    while True:
        while len(busy) < workers and (leg := scheduler.assign()):
            begin(*leg, start_up)
        if not busy:
            return
        now, _, took, number, params = heapq.heappop(busy)
        trained[number] += 1
        score = float(curve(number, copy.deepcopy(params), trained[number]))
        if scheduler.report(number, trained[number], score, seconds(params)):
            begin(number, params, 0)
        spent += took
        yield spent


class SimulatedSweep:
    """The real planner, on a record in memory. `space` and `pausing` are as for `simulate`."""

    def __init__(
        self,
        space: Mapping[str, Any],
        most_trials: int,
        earlier: Sequence[Record] = (),
        pausing: bool = True,
    ) -> None:
        self.record = Record.create(optuna.storages.InMemoryStorage(), _read(space, most_trials))
        self._planner, self._pausing = Planner(self.record, earlier), pausing
        self._busy: set[int] = set()
        self._clock = count()

    def assign(self) -> tuple[int, Params] | None:
        trial = self._planner.next_leg(self._busy)
        if trial is None:
            return None
        self._busy.add(trial.number)
        return trial.number, trial.params

    def report(self, number: int, epoch: int, score: float, seconds: float) -> bool:
        record, trial = self.record, self.record.trials[number]
        if not math.isfinite(score):
            record.set_failure(trial, Failure("diverged", f"the score is {score}"))
        else:
            record.add_epoch(trial, epoch, Epoch({"score": score}, seconds, 0), next(self._clock))
            may_stop = not self._pausing and epoch < record.space.budget.epochs
            if may_stop and not self._planner.goes_on(trial, math.inf):
                record.stop(trial)
        if trial.failure or trial.ended or epoch == trial.target:
            self._busy.remove(number)
        return number in self._busy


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
