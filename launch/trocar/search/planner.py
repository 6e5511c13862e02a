"""Pause-and-promote successive halving, decided afresh from the record each time."""

import math
import statistics
from collections.abc import Collection, Sequence

from trocar.record.record import Record
from trocar.record.standings import chosen_finalists, ranked
from trocar.record.trial import Trial
from trocar.search.proposals import Proposer
from trocar_spaces import Space
from trocar_trainables.seeds import derive_seed


def rungs(space: Space) -> list[int]:
    """The epochs at which trials pause to be compared. The last is full length."""
    found, epoch = [], space.search.first_rung
    while space.early_stopping and epoch < space.budget.epochs:
        found.append(epoch)
        epoch *= space.search.reduction
    return [*found, space.budget.epochs]


class Planner:
    """Keeps no state of its own, so starting, resuming and extending are the same thing."""

    def __init__(self, record: Record, earlier: Sequence[Record] = ()) -> None:
        self._record = record
        self._space = record.space
        self._rungs = rungs(record.space)
        self._proposer = Proposer(record)

    def next_leg(self, busy: Collection[int], seconds_left: float = math.inf) -> Trial | None:
        """The trial to train next, up to its `target`; None if there is nothing to do for now.

        `busy` holds the numbers of the trials in training. With none busy, None ends the sweep.
        """
        trials = self._record.searched
        idle = [trial for trial in trials if trial.number not in busy and not trial.failure]
        if seconds_left > self._seconds_to_finish_leader():
            unfinished = (trial for trial in idle if trial.epochs < trial.target)
            if trial := next(unfinished, None) or self._promote(busy) or self._start(trials):
                return trial
        if trial := self._finish_leaders(busy):
            return trial
        searching = any(self._record.trials[number].confirms is None for number in busy)
        return None if searching else self._confirm(busy)

    def must_finish(self, trial: Trial) -> bool:
        """Whether a leg runs to its end even when the hours are up."""
        return trial.confirms is not None or trial in self._leaders()

    def _start(self, trials: list[Trial]) -> Trial | None:
        if len(trials) >= self._space.trials:
            return None
        choices = self._proposer.propose()
        return None if choices is None else self._record.add_trial(choices, self._rungs[0])

    def _promote(self, busy: Collection[int]) -> Trial | None:
        goal, trials = self._record.goal, self._record.searched
        for rung, above in reversed(list(zip(self._rungs, self._rungs[1:], strict=False))):
            reached = [trial for trial in trials if trial.epochs >= rung]
            reached.sort(key=lambda t: goal.merit(t.best_metrics(goal, rung)), reverse=True)
            alive = [trial for trial in reached if not trial.failure]
            for trial in alive[: len(reached) // self._space.search.reduction]:
                if trial.epochs < above and trial.number not in busy:
                    self._record.note(trial, target=above)
                    return trial
        return None

    def _leaders(self) -> list[Trial]:
        wanted = self._space.confirm.finalists if self._space.confirm else 1
        return ranked(self._record.searched, self._record.goal)[:wanted]

    def _finish_leaders(self, busy: Collection[int]) -> Trial | None:
        """Once the search has no other work, the leaders are trained to full length."""
        if any(self._record.trials[number].target < self._rungs[-1] for number in busy):
            return None
        for trial in self._leaders():
            if trial.epochs < self._rungs[-1] and trial.number not in busy:
                self._record.note(trial, target=self._rungs[-1])
                return trial
        return None

    def _seconds_to_finish_leader(self) -> float:
        if not self._space.budget.hours:
            return 0
        return max(
            (
                (self._rungs[-1] - trial.epochs)
                * statistics.fmean(e.seconds for e in trial.history)
                for trial in self._leaders()
            ),
            default=0,
        )

    def _confirm(self, busy: Collection[int]) -> Trial | None:
        """Repeat each finalist with the same fresh seeds."""
        if not self._space.confirm:
            return None
        repeats = {(trial.confirms, trial.seed): trial for trial in self._record.trials}
        for index in range(self._space.confirm.seeds):
            seed = derive_seed(self._space.search.seed, "confirm", index) % 2**31
            for finalist in chosen_finalists(self._record):
                repeat = repeats.get((finalist.number, seed))
                if repeat is None:
                    return self._record.add_trial(
                        finalist.choices, self._rungs[-1], seed, confirms=finalist.number
                    )
                if not (repeat.failure or repeat.number in busy) and repeat.epochs < repeat.target:
                    return repeat
        return None
