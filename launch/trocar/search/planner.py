"""Which leg to run next, decided afresh from the record each time."""

import math
from collections.abc import Collection, Iterator, Sequence
from functools import partial

import numpy as np

from trocar.analysis.ranking import chosen_finalists
from trocar.search.halving import Halving, Place
from trocar.search.proposals import Proposer
from trocar.search.scores import Indices, Mask, Scores
from trocar.search.time_budget import TimeBudget
from trocar.store.record import Record
from trocar.store.trial import Trial
from trocar_spaces.space import DEFAULT_TRIALS
from trocar_trainables.pipeline import Fold
from trocar_trainables.training.seeds import derive_seed


class Planner:
    """Decides from the record alone, so starting, resuming and extending are the same thing.

    A leg is the training of one trial from one pause to the next.
    """

    def __init__(
        self, record: Record, earlier: Sequence[Record] = (), proposer: Proposer | None = None
    ) -> None:
        self._record, self._space = record, record.space
        self._full = record.space.budget.epochs
        self._rungs = record.space.rungs
        self._scores = Scores(record, self._rungs)
        self._proposer = proposer or Proposer(record, earlier)
        finals = partial(self._proposer.finals, self._scores)
        self._halving = Halving(record.space, self._scores, finals)
        # The planner is asked only when a worker is free, so the busy ones tell how many there are.
        worked = sum(trial.seconds for trial in record.trials)
        self._workers = max(1, round(worked / record.seconds)) if record.seconds else 1
        self.starts = self._proposer.starts()

    def next_leg(self, busy: Collection[int], seconds_left: float = math.inf) -> Trial | None:
        """The trial to train next, up to its `target`; None if there is nothing to do for now.

        `busy` holds the numbers of the trials in training. With none busy, None ends the sweep.
        """
        if trial := self._pinned(busy):
            return trial
        scores = self._scores
        scores.refresh()
        self._workers = max(self._workers, len(busy) + 1)
        searching = [number for number in busy if self._record.trials[number].confirms is None]
        idle = ~scores.failed
        idle[scores.numbers.searchsorted(searching)] = False
        # The time set aside for confirmation is not given back to the search once it has begun.
        may_search = len(searching) == len(busy) or seconds_left == math.inf
        if may_search and (trial := self._search(idle, seconds_left)):
            return trial
        # Until the shorter legs are over, the leaders may still change.
        if any(self._record.trials[number].target < self._full for number in searching):
            return None
        return self._finish_leader(idle) or next_repeat(self._record, busy, len(searching))

    def goes_on(self, trial: Trial, seconds_left: float) -> bool:
        """Decide for a trial that cannot pause. If it goes on, its `target` is its next rung."""
        steps = self._rungs
        above = next(rung for rung in steps if rung > trial.epochs)
        # If the trials that completed were no longer than this one is, it is about to end anyway.
        lengths = (other.epochs for other in self._record.trials if other.ended == "completed")
        if not (self.must_finish(trial) or max(lengths, default=math.inf) <= trial.epochs):
            row = int(self._scores.numbers.searchsorted(trial.number))
            is_at_rung, rung = trial.epochs >= trial.target, steps[steps.index(above) - 1]
            is_behind = is_at_rung and not self._halving.keeps_running(row, rung, above)
            if is_behind or seconds_left < trial.history[-1].seconds:
                return False
        if trial.target < above:
            self._record.note(trial, target=above)
        return True

    def must_finish(self, trial: Trial) -> bool:
        """Whether a leg runs to its end even when the hours are up."""
        self._scores.refresh()
        leaders = self._scores.numbers[self._leaders()]
        is_wanted = trial.confirms is not None or trial.number in self._record.header.pinned
        return is_wanted or not len(leaders) or trial.number in leaders

    def queue(self, busy: Collection[int]) -> list[Place]:
        """The trials that wait at a rung, and whether this budget can still promote each."""
        scores = self._scores
        scores.refresh()
        trials = self._space.trials + len(self._record.header.added)
        if self._space.budget.hours:
            # Nobody knows how many trials the hours will allow, so this looks some way ahead.
            trials = min(trials, 1.5 * len(scores.trials) + 10)
        idle = ~scores.failed & ~np.isin(scores.numbers, list(busy))
        queue = self._halving.queue(idle, trials, len(self._leaders()))
        over = self._record.header.finished
        return [Place(trial, in_reach and not over) for trial, in_reach in queue]

    def _pinned(self, busy: Collection[int]) -> Trial | None:
        """The baseline, or a trial that a user has asked for. No budget holds them back."""
        record = self._record
        if self.starts and record.baseline is None:
            with record.together():
                baseline = record.find(self.starts[0]) or record.add_trial(self.starts[0], 0)
                record.pin(baseline)
                record.update(baseline=baseline.number)
        for trial in map(record.trial, record.header.pinned):
            if not (
                trial.failure or trial.ended or trial.epochs >= self._full or trial.number in busy
            ):
                return trial
        return None

    def _search(self, idle: Mask, seconds_left: float) -> Trial | None:
        scores, leaders, time_budget = self._scores, self._leaders(), None
        if seconds_left < math.inf and not self._owes_a_result(idle):
            time_budget = TimeBudget(self._record, scores, leaders, self._workers, seconds_left)
        for row, target, least in self._legs(idle, leaders):
            if time_budget and not time_budget.fits(row, least):
                continue
            hurried = time_budget and time_budget.delays_leaders(row, target)
            if hurried and (leader := self._finish_leader(idle)):
                return leader
            if row is not None:
                return self._promote(row, target)
            observations = scores.observations(scores.failed)
            if (choices := self._proposer.propose(observations)) is not None:
                return self._record.add_trial(choices, target)
        cannot_wait = time_budget and time_budget.delays_leaders(None, self._full)
        return self._finish_leader(idle) if cannot_wait else None

    def _legs(self, idle: Mask, leaders: Indices) -> Iterator[tuple[int | None, int, int]]:
        """The possible legs, most wanted first.

        Each is a row (None for a new trial), its target, and the epoch that it must have the time
        to reach.
        """
        scores = self._scores
        for row in np.flatnonzero(idle & (scores.epochs < scores.targets)):
            yield int(row), int(scores.targets[row]), int(scores.epochs[row]) + 1
        # A promoted trial may take the lead, and then it has to be finished.
        yield from self._unless_given_up(self._halving.promotions(idle))
        if len(scores.trials) - len(self._record.header.added) < self._space.trials:
            yield None, self._rungs[0], self._rungs[0]
        yield from self._unless_given_up(self._halving.last_promotions(idle, len(leaders)))

    def _unless_given_up(self, legs: Iterator[tuple[int, int]]) -> Iterator[tuple[int, int, int]]:
        for row, target in legs:
            if not self._record.is_given_up(self._scores.trials[row]):
                yield row, target, self._full

    def _owes_a_result(self, idle: Mask) -> bool:
        """Whether to start a trial though the hours are up, as none has a score or is training."""
        scores = self._scores
        in_training = (~idle & ~scores.failed).any()
        return not (scores.scored.any() or in_training or len(scores.trials) >= DEFAULT_TRIALS)

    def _promote(self, row: int, target: int) -> Trial:
        trial = self._scores.trials[row]
        if trial.target < target:
            self._record.note(trial, target=target)
        return trial

    def _leaders(self) -> Indices:
        """The finalists as `ranking.ranked` orders them, and the best on each further objective."""
        scores = self._scores
        wanted = self._space.confirm.finalists if self._space.confirm else 1
        # One that was stopped for good cannot be finished, so another has to be.
        able = scores.scored & ~(scores.ended & (scores.epochs < self._full))
        rows = np.flatnonzero(able)
        allowed = scores.best[:, 1][able & (scores.best[:, 0] == 0)]
        if len(self._space.objective) == 1 and len(allowed) > wanted:
            # Only to save sorting the trials that are out of the question.
            rows = rows[scores.best[:, 1][rows] >= np.partition(allowed, -wanted)[-wanted]]
        merits = scores.best[rows]
        order = np.lexsort([-scores.epochs[rows], *-merits.T[::-1]])
        leaders = list(order[:wanted])
        feasible = order[merits[order, 0] == 0]
        if len(feasible):
            leaders += list(feasible[merits[feasible, 2:].argmax(axis=0)])
        return rows[list(dict.fromkeys(leaders))]

    def _finish_leader(self, idle: Mask) -> Trial | None:
        scores = self._scores
        for row in self._leaders():
            if idle[row] and not scores.ended[row] and scores.epochs[row] < self._full:
                return self._promote(row, self._full)
        return None


def next_repeat(record: Record, busy: Collection[int], finishing: int) -> Trial | None:
    """A repeat that has epochs to train and is not `busy`. A new one is added to the record.

    Each of the `finishing` trials, which are in their last leg, may yet displace one finalist. The
    other finalists need not wait for them.
    """
    if not record.space.confirm:
        return None
    known = {(trial.confirms, trial.setting): trial for trial in record.repeats}
    finalists = chosen_finalists(record, finishing)
    # All finalists get the same seeds or folds, so that their scores can be compared in pairs.
    for seed, fold in _settings(record):
        for finalist in finalists:
            repeat = known.get((finalist.number, (seed, tuple(fold["val"]) if fold else ())))
            if repeat is None:
                epochs = record.space.budget.epochs
                return record.add_trial(finalist.choices, epochs, seed, finalist.number, fold)
            if not (repeat.failure or repeat.number in busy) and repeat.epochs < repeat.target:
                return repeat
    return None


def _settings(record: Record) -> Iterator[tuple[int, Fold | None]]:
    assert record.space.confirm
    seed, splitting = record.space.search.seed, record.header.splitting
    for fold in splitting.folds:
        scored = set(fold)
        train = [video for video in splitting.videos if video not in scored]
        # The seed follows from the videos, so a fold that another `confirm.folds` shares is kept.
        yield derive_seed(seed, "fold", *fold) % 2**31, Fold(train=train, val=fold)
    for index in range(0 if splitting.folds else record.space.confirm.seeds):
        yield derive_seed(seed, "confirm", index) % 2**31, None
