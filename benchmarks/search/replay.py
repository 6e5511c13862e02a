"""One search of one task, with the same workers, costs and judging for every strategy."""

import math

import numpy as np

from benchmarks.search.tasks import Task
from trocar.search.scores import Floats
from trocar.search.simulation import Params, Scheduler, train

REPORTED = [10, 30, 80]
"""The budgets at which strategies are compared, in full trainings."""
RUNS = 54
"""For each family. They take its tasks in turn, and a run's number is its seed."""
WORKERS = 4
START_UP = 0.25
"""What each leg costs before it trains, in mean epochs."""


def replay(task: Task, scheduler: Scheduler, seed: int, budgets: Floats) -> Floats:
    """The regret after each of the rising `budgets`, which count full trainings of mean cost.

    It is that of the trial with the best score so far, unless that trial has diverged.
    """
    rng = np.random.default_rng(seed)
    trials: dict[int, tuple[Params, Floats]] = {}
    peaks: dict[int, float] = {}

    def curve(number: int, params: Params, epoch: int) -> float:
        if number not in trials:
            trials[number] = params, task.curve(params, rng)
        score = trials[number][1][epoch - 1]
        peaks[number] = -math.inf if math.isnan(score) else trials[number][1][:epoch].max()
        return float(score)

    regrets: list[float] = []
    leader, known = None, {None: 1.0}
    for spent in train(scheduler, curve, WORKERS, task.cost, START_UP):
        # An epoch that ends after a budget does not count towards it.
        passed = np.count_nonzero(budgets * task.epochs < spent)
        regrets += [known[leader]] * (passed - len(regrets))
        if passed == len(budgets):
            break
        leader = max(peaks, key=peaks.__getitem__)
        if leader not in known:
            known[leader] = task.regret(trials[leader][0])
    return np.array(regrets + [known[leader]] * (len(budgets) - len(regrets)))
