"""Searches of LCBench's unit cube. Each takes the curves, a seed and the epochs to spend."""

import itertools
from collections import Counter, deque
from collections.abc import Callable
from datetime import datetime
from typing import Any

import numpy as np
import optuna

from trocar.search import simulate

from .lcbench import PARAMS, Curves
from .replay import WORKERS, Strategy
from .stock import Asha, PauseAndPromote
from .tasks import FULL_LENGTH


def trocar(
    curves: Curves, seed: int, epochs: int, sampler: str = "gp", trials: int | None = None
) -> None:
    space = {
        "params": {name: {"uniform": [0, 1]} for name in PARAMS},
        "budget": {"epochs": FULL_LENGTH, "trials": trials},
        "search": {"seed": seed, "sampler": sampler},
    }
    simulate(space, curves, workers=WORKERS, epochs=epochs)


def pause_and_promote(curves: Curves, seed: int, epochs: int, place: Callable = float) -> None:
    rng = np.random.default_rng(seed)
    drawn = [{name: place(rng.random()) for name in PARAMS} for _ in range(epochs + WORKERS)]
    run(PauseAndPromote(itertools.count()), lambda number: drawn[number], curves, epochs)


def corners(curves: Curves, seed: int, epochs: int) -> None:
    """Draws only the ends of the ranges, and learns nothing."""
    pause_and_promote(curves, seed, epochs, round)


def stock(curves: Curves, seed: int, epochs: int) -> None:
    search = Stock(seed)
    run(search, lambda number: search.params[number], curves, epochs)


def cqr(curves: Curves, seed: int, epochs: int) -> None:
    search = Cqr(seed)
    run(search, lambda number: search.trials[number].config, curves, epochs)


class Cqr:
    """Syne Tune's ASHA with conformalised quantile regression, at its defaults."""

    def __init__(self, seed: int) -> None:
        from syne_tune import config_space
        from syne_tune.optimizer.baselines import ASHACQR

        space = {name: config_space.uniform(0, 1) for name in PARAMS}
        self._scheduler = ASHACQR(space, "score", "epoch", FULL_LENGTH, False, seed)
        self.trials: list[Any] = []

    def assign(self) -> int:
        from syne_tune.backend.trial_status import Trial

        self.trials.append(
            Trial(len(self.trials), self._scheduler.suggest().config, datetime.now())
        )
        self._scheduler.on_trial_add(self.trials[-1])
        return len(self.trials) - 1

    def report(self, row: int, epoch: int, score: float, last: bool) -> bool:
        result = {"score": score, "epoch": epoch}
        return bool(self._scheduler.on_trial_result(self.trials[row], result) == "CONTINUE")


class Stock:
    """As `OptunaSearch` with `ASHAScheduler`: TPE is told each trial's last value."""

    def __init__(self, seed: int) -> None:
        sampler = optuna.samplers.TPESampler(seed=seed)
        self._study = optuna.create_study(sampler=sampler, direction="maximize")
        self._asha = Asha()
        self.params: list[dict[str, Any]] = []

    def assign(self) -> int:
        trial = self._study.ask(dict.fromkeys(PARAMS, optuna.distributions.FloatDistribution(0, 1)))
        self.params.append(trial.params)
        return trial.number

    def report(self, row: int, epoch: int, score: float, last: bool) -> bool:
        if self._asha.goes_on(epoch, score) and not last:
            return True
        self._study.tell(row, score)
        return False


def run(
    strategy: Strategy, params: Callable[[int], dict[str, Any]], curves: Curves, epochs: int
) -> None:
    """Spend the epochs as `simulate` does: all take equally long, so workers report in turn."""
    trained: Counter[int] = Counter()
    training: deque[int] = deque()
    for _ in range(epochs):
        while len(training) < WORKERS and (assigned := strategy.assign()) is not None:
            training.append(assigned)
        number = training.popleft()
        trained[number] += 1
        score, last = curves(params(number), trained[number]), trained[number] == FULL_LENGTH
        if strategy.report(number, trained[number], score, last) and not last:
            training.append(number)
