"""The simulated workers, which are the same for every strategy."""

from collections import Counter, deque
from typing import Protocol

import numpy as np

from trocar.search.scores import Floats

from .tasks import Task

WORKERS = 4
EPOCHS = 600


class Strategy(Protocol):
    def assign(self) -> int | None:
        """The row for a free worker to start or carry on with."""

    def report(self, row: int, epoch: int, score: float, last: bool) -> bool:
        """Hear of an epoch, which may be the `last` recorded. Say whether the worker goes on."""


def replay(task: Task, strategy: Strategy, epochs: int = EPOCHS, whole: bool = False) -> Floats:
    """The regret after each epoch. All epochs take equally long, so the workers report in turn.

    Regret stays 0 once the table's best is found, so the search then ends, unless wanted `whole`.
    """
    scores = np.full(epochs, -np.inf)
    trained: Counter[int] = Counter()
    training: deque[int] = deque()
    for spent in range(epochs):
        while len(training) < WORKERS and (assigned := strategy.assign()) is not None:
            training.append(assigned)
        if not training:
            break
        row = training.popleft()
        scores[spent] = task.curves[row][trained[row]]
        if scores[spent] == task.best and not whole:
            break
        trained[row] += 1
        last = trained[row] == len(task.curves[row])
        if strategy.report(row, trained[row], float(scores[spent]), last) and not last:
            training.append(row)
    return task.regret(np.maximum.accumulate(np.where(np.isnan(scores), -np.inf, scores)))
