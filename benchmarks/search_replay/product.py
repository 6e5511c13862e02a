"""trocar's own planner and sampler, with the table's unused rows as the candidates."""

import math
import random
from collections.abc import Iterator, Sequence

import numpy as np
import optuna

from trocar.search.planner import Planner
from trocar.search.proposals import Proposer
from trocar.search.samplers.rank_gp import GaussianProcessSampler
from trocar.search.scores import Observations
from trocar.store.record import Record
from trocar_spaces import Space
from trocar_spaces.tree import Choices
from trocar_trainables.runtime.checkpoints import Epoch
from trocar_trainables.runtime.failures import Failure

from .tasks import Task


class _RowProposer(Proposer):
    def __init__(self, record: Record, earlier: Sequence[Record], task: Task) -> None:
        super().__init__(record, earlier)
        assert isinstance(self.sampler, GaussianProcessSampler)
        self._task, self._gp = task, self.sampler
        self._table = self._gp.encode(self._gp.encoding.points(task.rows))
        self.rows: list[int] = []
        """For each trial."""

    def candidates(self, observations: Observations, rng: random.Random) -> Iterator[Choices]:
        unused = np.delete(np.arange(len(self._task.rows)), self.rows)
        if fitted := self._gp.fit(observations, rng):
            order = unused[np.argsort(-fitted[0](self._table.take(unused)), kind="stable")].tolist()
        else:
            order = rng.sample(unused.tolist(), len(unused))
        for row in order:
            self.rows[len(observations.choices) :] = [row]
            yield self._task.rows[row]


class Trocar:
    """The default settings, on a record in memory. The planner is not told when the budget ends."""

    def __init__(self, task: Task, seed: int, earlier: Sequence[Record] = ()) -> None:
        space = Space.model_validate(
            {
                "name": "replay",
                "pipeline": "trocar.search.simulation:SimulatedPipeline",
                "objective": "score",
                "budget": {"trials": len(task.rows), "epochs": task.length},
                "search": {"seed": seed},
                "params": task.params,
            }
        )
        self.record = Record.create(optuna.storages.InMemoryStorage(), space)
        self._proposer = _RowProposer(self.record, earlier, task)
        self._planner = Planner(self.record, earlier, self._proposer)
        self._busy: dict[int, int] = {}

    def assign(self) -> int | None:
        trial = self._planner.next_leg(self._busy.values())
        if trial is None:
            return None
        row = self._proposer.rows[trial.number]
        self._busy[row] = trial.number
        return row

    def report(self, row: int, epoch: int, score: float, last: bool) -> bool:
        trial = self.record.trials[self._busy[row]]
        if not math.isnan(score):
            self.record.add_epoch(trial, epoch, Epoch({"score": score}, 1, 0), 0)
        if last and trial.epochs < self.record.space.budget.epochs:
            self.record.set_failure(trial, Failure("diverged", "the recorded curve ends here"))
        if last or epoch == trial.target:
            del self._busy[row]
        return row in self._busy


def reversed_scores(sweep: Record) -> Record:
    """The same trials in the opposite order of merit, led by those that diverged at once."""
    record = Record.create(optuna.storages.InMemoryStorage(), sweep.space)
    worst = min(trial.value(sweep.goal) for trial in sweep.trials if trial.history)
    for trial in sweep.trials:
        if trial.history or trial.failure:
            score = -trial.value(sweep.goal) if trial.history else -worst
            copy = record.add_trial(trial.choices, trial.target)
            for number in range(1, max(trial.epochs, 1) + 1):
                record.add_epoch(copy, number, Epoch({"score": score}, 1, 0), 0)
    return record
