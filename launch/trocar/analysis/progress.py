"""How far a sweep is, how long it will take yet, and what its workers are doing."""

import math
import statistics
from itertools import pairwise

from trocar.analysis.ranking import chosen_finalists, repeats_to_expect, winner
from trocar.store.pulse import Pulse
from trocar.store.record import Record
from trocar.store.status import ProgressStatus, WorkerStatus
from trocar.store.trial import Trial
from trocar.text import duration, number
from trocar_spaces import Space
from trocar_trainables.wording import counted

_MOST_SHOWN = 16
_TRUST = 6
"""After this many promotions from a rung, their own rate counts as much as the usual one."""


def progress(record: Record, pulse: Pulse) -> ProgressStatus:
    space, best, left = record.space, winner(record), seconds_left(record, pulse)
    return {
        "trials": len(record.searched) - len(record.header.added),
        "trials_budget": int(space.trials) if math.isfinite(space.trials) else None,
        "epochs": sum(trial.epochs for trial in record.trials),
        "seconds": pulse.seconds,
        "seconds_budget": space.budget.hours and 3600 * space.budget.hours,
        "seconds_left": left,
        "leader": best.number if best else None,
        "workers": [
            WorkerStatus(
                trial=each["trial"],
                doing=each["doing"],
                epoch=min(record.trials[each["trial"]].epochs + 1, each["until"]),
                until=each["until"],
                seconds=max(0, pulse.seconds - each["since"]),
                step=each["step"],
            )
            for each in pulse.workers
        ],
    }


def progress_line(record: Record, found: ProgressStatus) -> str:
    """As in `12 of 40 trials begun, 31 epochs in 5 min 2 s; about 9 min 40 s left.`"""
    total, limit, left = found["trials_budget"], found["seconds_budget"], found["seconds_left"]
    line = (
        f"{found['trials']:,} of {counted(total, 'trial')}"
        if total
        else counted(found["trials"], "trial")
    )
    line += " begun" + f" and {len(record.header.added)} added" * bool(record.header.added)
    line += f", {counted(found['epochs'], 'epoch')} in {duration(found['seconds'])}"
    line += f" of {duration(limit)}" if limit else ""
    return f"{line}; about {duration(max(left, 1))} left." if left else f"{line}."


def worker_lines(record: Record, found: ProgressStatus) -> list[str]:
    lines = [_worker_line(record, each) for each in found["workers"][:_MOST_SHOWN]]
    if others := found["workers"][_MOST_SHOWN:]:
        lines.append(f"And {counted(len(others), 'more worker')}.")
    return lines


def _worker_line(record: Record, worker: WorkerStatus) -> str:
    trial, objective = record.trials[worker["trial"]], record.goal.objective
    doing = f"is in epoch {worker['epoch']} of {worker['until']}"
    line = f"Trial {trial.number} {doing if worker['doing'] == 'training' else 'is setting up'}"
    line += f", for {duration(worker['seconds'])} now"
    line += f", after {objective} {number(trial.value(record.goal))}" if trial.scored else ""
    return f"{line}. {worker['step']}".rstrip()


def overshoot(space: Space) -> float:
    """How many times its share go on from a rung. A sampler that learns brings ever better ones."""
    return {"gp": 1.8, "random": 1}.get(space.search.sampler, 1.4)


def seconds_left(record: Record, pulse: Pulse) -> float | None:
    """The running time to expect until the sweep ends. None while nothing tells."""
    space = record.space
    if record.header.finished:
        return 0
    limit = space.budget.hours * 3600 - pulse.seconds if space.budget.hours else math.inf
    if not record.has_trained:
        return max(limit, 0) if math.isinf(space.trials) else None
    forecast = _Forecast(record, pulse)
    search = forecast.search() if math.isfinite(space.trials) else math.inf
    confirmation = forecast.confirmation()
    # Legs that have begun and the confirmation may run over the hours.
    return max(min(search + confirmation, limit), forecast.longest, confirmation)


class _Forecast:
    """Of the legs to come, at the pace of those so far."""

    def __init__(self, record: Record, pulse: Pulse) -> None:
        self._record, self._slots, self._overhead = record, pulse.slots, pulse.leg_seconds
        self._full = record.space.budget.epochs
        # A worker's first epoch also warms it up.
        warm = [e.seconds for t in record.trials for e in t.history[t.number < pulse.slots :]]
        self._pace = statistics.fmean(warm or [t.seconds for t in record.trials if t.history])
        # A script may end before `budget.epochs`.
        lengths = (trial.epochs for trial in record.trials if trial.ended == "completed")
        self._length = max(lengths, default=self._full)
        begun = {each["trial"]: each for each in pulse.workers}
        self._owed: dict[Trial, float] = {}
        for trial in record.trials:
            if trial.epochs < trial.target and not (trial.failure or trial.ended):
                self._owed[trial] = self._leg(trial.epochs, trial.target, trial)
                if worker := begun.get(trial.number):
                    spent, most = pulse.seconds - worker["since"], self._overhead
                    if worker["doing"] == "training":
                        spent, most = spent + most, most + 0.8 * self._pace_of(trial)
                    self._owed[trial] -= min(spent, most)
        self.longest = max((self._owed.get(record.trials[n], 0) for n in begun), default=0)

    def search(self) -> float:
        record, rungs = self._record, self._record.space.rungs
        owed = [seconds for trial, seconds in self._owed.items() if trial.confirms is None]
        coming, leg = record.trials_left, self._leg(0, rungs[0])
        work = sum(owed) + coming * leg
        chain = min(coming, 1) * leg
        for rung, above in pairwise(rungs):
            coming, leg = self._promotions(rung, above, coming), self._leg(rung, above)
            work, chain = work + coming * leg, chain + min(coming, 1) * leg
        # The last leg seldom has company.
        tail = min(coming, 1) * leg * (1 - 1 / self._slots)
        return max(work / self._slots + tail, chain, *owed)

    def confirmation(self) -> float:
        record = self._record
        if not (confirm := record.space.confirm):
            return 0
        owed = [seconds for trial, seconds in self._owed.items() if trial.confirms is not None]
        chosen = chosen_finalists(record)
        made = sum(record.trials[trial.confirms or 0] in chosen for trial in record.repeats)
        wanted = len(chosen) * confirm.repeats if owed else repeats_to_expect(record)
        legs = [self._leg(0, self._full, trial) for trial in chosen] or [self._leg(0, self._full)]
        loads = sorted([*owed, *[0.0] * (self._slots - len(owed))])
        for _ in range(wanted - made):
            loads = sorted([loads[0] + statistics.fmean(legs), *loads[1:]])
        return loads[-1]

    def _promotions(self, rung: int, above: int, coming: float) -> float:
        """How many more will go on from a rung, if this many more are sent to it."""
        record, goal = self._record, self._record.goal
        sent = [t for t in record.searched if t.target >= rung and not t.failure]
        there = [trial for trial in sent if trial.epochs >= rung]
        there.sort(key=lambda trial: goal.merit(trial.best_metrics(goal, rung)), reverse=True)
        unknown = coming + sum(trial.epochs < rung and trial.target < above for trial in sent)
        if not (entrants := len(there) + unknown):
            return 0
        share, promoted = len(there) * rung // above, sum(t.target >= above for t in sent)
        quota, wanted = min(share, 2 * share - promoted), record.space.finalists or 1
        # In the end the best go on, however few. Those that wait may yet be overtaken.
        due = sum(
            1 if place < quota else len(there) / entrants * (place < wanted)
            for place, trial in enumerate(there)
            if trial.target < above and not trial.ended
        )
        usual, nominal = overshoot(record.space), len(there) * rung / above
        rate = (promoted + due + _TRUST * usual) / (nominal + _TRUST)
        chance = max(rate * rung / above, wanted / entrants)
        return float(due + unknown * min(chance, 1))

    def _leg(self, first: int, last: int, trial: Trial | None = None) -> float:
        epochs = max(0, min(last, self._length) - first)
        return self._overhead + epochs * self._pace_of(trial) if epochs else 0

    def _pace_of(self, trial: Trial | None) -> float:
        later = trial.history[1:] if trial else []
        return statistics.fmean(epoch.seconds for epoch in later) if later else self._pace
