"""The searches that trocar is compared with, as a careful person would set them up.

Each is told the order of the numbers in a `choice`, never trains a configuration twice, and gives
a trial that diverges the worst score seen so far.
"""

import math
import random
from collections.abc import Callable
from datetime import datetime
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
import optuna
from optuna.distributions import IntDistribution

from benchmarks.search.tasks import Task
from trocar.search.samplers.encoding import has_order
from trocar.search.simulation import Params, Scheduler
from trocar.store.record import distribution
from trocar_spaces.tree import (
    Choices,
    Dimension,
    Label,
    Range,
    choose,
    count,
    dimensions,
    to_params,
)

_REDUCTION = 3


class _Peer:
    """Starts trials. `ask` gives a value for each dimension, with ordered numbers as indices."""

    def __init__(self, task: Task, seed: int, grace: int) -> None:
        self.task, self.rng = task, random.Random(seed)
        self.rungs = [r for r in grace * _REDUCTION ** np.arange(9) if r < task.epochs]
        self.nodes = [node for node, _ in dimensions(task.tree)]
        self.started: list[Params] = []
        self.worst = math.inf

    def draw(self, node: Dimension) -> Label:
        if isinstance(node, Range):
            return node.at(self.rng.random())
        return self.rng.choice(range(len(node.options)) if has_order(node) else [*node.options])

    def ask(self) -> Choices:
        return {node.name: self.draw(node) for node in self.nodes}

    def start(self, values: Choices) -> None:
        """Hear what the next trial trains."""

    def assign(self) -> tuple[int, Params] | None:
        if len(self.started) == count(self.task.tree):
            return None
        values = self.ask()
        while (params := self._params(values)) in self.started:
            # The nearest untried configuration that a random walk finds.
            node = self.rng.choice(self.nodes)
            values = values | {node.name: _Peer.draw(self, node)}
        self.start(values)
        self.started.append(params)
        return len(self.started) - 1, params

    def finite(self, score: float) -> float:
        if math.isfinite(score):
            self.worst = min(self.worst, score)
            return score
        return self.worst if self.worst < math.inf else 0

    def _params(self, values: Choices) -> Params:
        def pick(node: Any) -> Label:
            value: Any = values[node.name]
            return list(node.options)[value] if has_order(node) else value

        return dict(to_params(self.task.tree, choose(self.task.tree, pick)))


class PauseAndPromote(_Peer):
    """Random draws under ASHA as in Li et al. (2020): the best third of a rung go on later."""

    def __init__(self, task: Task, seed: int, grace: int) -> None:
        super().__init__(task, seed, grace)
        self._best: dict[int, float] = {}
        self._scores: dict[int, dict[int, float]] = {r: {} for r in [*self.rungs, task.epochs]}
        self._paused: dict[int, int] = {}

    def assign(self) -> tuple[int, Params] | None:
        for rung, above in reversed(list(pairwise(self._scores))):
            scores = self._scores[rung]
            for number in sorted(scores, key=lambda n: -scores[n])[: len(scores) * rung // above]:
                if self._paused.get(number) == rung:
                    del self._paused[number]
                    return number, self.started[number]
        return super().assign()

    def report(self, number: int, epoch: int, score: float, seconds: float) -> bool:
        if math.isnan(score):
            return False
        self._best[number] = max(self._best.get(number, score), score)
        if epoch not in self._scores:
            return True
        self._scores[epoch][number], self._paused[number] = self._best[number], epoch
        return False


class Corners(PauseAndPromote):
    """Draws only the ends of the ranges. It does well only on a task that is too easy."""

    def draw(self, node: Dimension) -> Label:
        end = self.rng.randrange(2)
        if isinstance(node, Range):
            return node.at(end)
        return end * (len(node.options) - 1) if has_order(node) else super().draw(node)


class Optuna(_Peer):
    """As Ray Tune's `OptunaSearch` under `ASHAScheduler`: it is told each trial's last score."""

    def __init__(self, sampler: Callable[..., Any], task: Task, seed: int, grace: int) -> None:
        super().__init__(task, seed, grace)
        self._study = optuna.create_study(sampler=sampler(seed=seed), direction="maximize")
        self._seen: dict[int, list[float]] = {rung: [] for rung in self.rungs}
        self._asked: list[optuna.Trial] = []
        self._space = {
            n.name: IntDistribution(0, len(n.options) - 1) if has_order(n) else distribution(n)
            for n in self.nodes
        }

    def ask(self) -> Choices:
        self._asked.append(self._study.ask(self._space))
        return dict(self._asked[-1].params)

    def start(self, values: Choices) -> None:
        if values != self._asked[-1].params:
            self._study.tell(self._asked.pop(), state=optuna.trial.TrialState.FAIL)
            self._study.enqueue_trial(values)
            self.ask()

    def report(self, number: int, epoch: int, score: float, seconds: float) -> bool:
        goes_on = epoch < self.task.epochs and not math.isnan(score)
        score = self.finite(score)
        if (seen := self._seen.get(epoch)) is not None:
            goes_on &= not seen or score >= np.percentile(seen, 100 - 100 / _REDUCTION)
            seen.append(score)
        if not goes_on:
            self._study.tell(self._asked[number], score)
        return goes_on


class SyneTune(_Peer):
    """One of Syne Tune's model-based kinds of ASHA."""

    def __init__(self, method: str, task: Task, seed: int, grace: int) -> None:
        from syne_tune import config_space
        from syne_tune.optimizer import baselines

        def domain(node: Dimension) -> Any:
            if isinstance(node, Range):
                kind = ("log" if node.log else "") + ("randint" if node.integer else "uniform")
                return getattr(config_space, kind)(node.low, node.high)
            if has_order(node):
                return config_space.randint(0, len(node.options) - 1)
            return config_space.choice(list(node.options))

        super().__init__(task, seed, grace)
        np.random.seed(seed)
        space = {node.name: domain(node) for node in self.nodes}
        self._scheduler = getattr(baselines, method)(
            space, "score", "epoch", task.epochs, False, seed, grace_period=grace
        )
        self._trials: list[Any] = []

    def ask(self) -> Choices:
        # A fit takes seconds, so it is repeated only once the trials have grown by a tenth.
        self._scheduler.searcher.update_frequency = len(self.started) // 10
        return dict(self._scheduler.suggest().config)

    def start(self, values: Choices) -> None:
        from syne_tune.backend.trial_status import Trial

        self._trials.append(Trial(len(self._trials), values, datetime.now()))
        self._scheduler.on_trial_add(self._trials[-1])

    def report(self, number: int, epoch: int, score: float, seconds: float) -> bool:
        result = {"score": self.finite(score), "epoch": epoch}
        decision = self._scheduler.on_trial_result(self._trials[number], result)
        return decision == "CONTINUE" and not math.isnan(score)


KINDS: dict[str, tuple[Callable[[Task, int, int], Scheduler], list[int]]] = {
    "corners": (Corners, [1]),
    "promote": (PauseAndPromote, [1, 3, 9]),
    "tpe": (partial(Optuna, optuna.samplers.TPESampler), [1, 3, 9]),
    "gp": (partial(Optuna, optuna.samplers.GPSampler), [3, 9]),
    "cqr": (partial(SyneTune, "ASHACQR"), [1, 3]),
    "bohb": (partial(SyneTune, "BOHB"), [3]),
}
"""Each is made from a task, a seed, and one of its grace periods: the epochs of its first rung."""
