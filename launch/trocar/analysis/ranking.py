"""Ranking a sweep's trials: the Pareto front, the finalists and the winner."""

import statistics
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

from trocar.analysis.noise import Sample, indistinct, indistinct_on_folds
from trocar.store.record import Record
from trocar.store.trial import Trial
from trocar_trainables.runtime.goal import Goal


def ranked(trials: Iterable[Trial], goal: Goal) -> list[Trial]:
    """The trials that could win, best first. Of equals, the longer trained comes first."""
    return sorted(
        (trial for trial in trials if trial.scored),
        key=lambda trial: (goal.merit(trial.best_metrics(goal)), trial.epochs),
        reverse=True,
    )


def is_feasible(trial: Trial, goal: Goal) -> bool:
    return trial.scored and not trial.broken(goal)


def pareto_front(record: Record) -> list[Trial]:
    """The trials within the constraints that no other beats on every objective, best first."""
    front: list[tuple[Trial, tuple[float, ...]]] = []
    for trial in ranked(record.searched, record.goal):
        gains = record.goal.gains(trial.best_metrics(record.goal))
        beaten = any(all(a >= b for a, b in zip(kept, gains, strict=True)) for _, kept in front)
        if is_feasible(trial, record.goal) and not beaten:
            front.append((trial, gains))
    return [trial for trial, _ in front]


@dataclass(frozen=True)
class Finalist:
    """A trial and its repeats, with fresh seeds or on folds.

    Its own score is not counted: it was selected for that score, which is therefore biased upwards.
    """

    trial: Trial
    repeats: list[Trial]
    """The repeats that completed within the constraints, best first."""
    in_order: list[Trial]
    """The same in the order of their folds, which is the same for all finalists, or as trained."""
    sample: Sample
    lost: int
    """How many repeats diverged or broke a constraint, and how many folds failed."""

    @property
    def values(self) -> list[float]:
        return self.sample.values

    @property
    def mean(self) -> float:
        return self.sample.mean

    @property
    def spread(self) -> float:
        """The standard deviation over its repeats."""
        return statistics.stdev(self.values) if len(self.values) > 1 else 0.0

    @property
    def median_seed(self) -> Trial:
        """The repeat with the median score. Of an even number, the worse of the middle two."""
        return self.repeats[len(self.repeats) // 2]


def chosen_finalists(record: Record, open_places: int = 0) -> list[Trial]:
    """The trials that `confirm` trains again: the best completed ones, and the baseline."""
    completed = (trial for trial in record.searched if record.state(trial) == "completed")
    order = ranked((trial for trial in completed if is_feasible(trial, record.goal)), record.goal)
    places = record.space.finalists - open_places
    return [t for place, t in enumerate(order) if place < places or t is record.baseline]


def repeats_to_expect(record: Record) -> int:
    """How many trials confirm the finalists, if the baseline is not among the best."""
    space = record.space
    chosen = min(space.finalists + bool(record.baseline), space.trials + len(record.header.added))
    return int(chosen) * space.confirm.repeats if space.confirm else 0


def finalists(record: Record) -> list[Finalist]:
    """Every trial whose repeats have all ended, best first. One with a lost seed ranks lower.

    A trial that was confirmed before an extension stays in, even if later trials score higher.
    """
    if not record.space.confirm:
        return []
    repeats: dict[int, list[Trial]] = defaultdict(list)
    for trial in record.repeats:
        assert trial.confirms is not None
        repeats[trial.confirms].append(trial)
    found = []
    for number, own in repeats.items():
        # One that a user has stopped counts as one that failed.
        states = ["failed" if r.ended == "stopped" else record.state(r) for r in own]
        ended = sum(state in ("completed", "diverged", "failed") for state in states)
        finished = (repeat for repeat in own if record.state(repeat) == "completed")
        good = ranked((r for r in finished if is_feasible(r, record.goal)), record.goal)
        if good and ended >= record.space.confirm.repeats:
            # A failure is as likely the machine's fault, and the next run tries it again.
            # But folds differ in difficulty, so a mean that lacks one cannot be compared.
            lost = ended - len(good) - (0 if record.header.folds else states.count("failed"))
            in_order, sample = [r for r in own if r in good], Sample.of(good, record.goal)
            found.append(Finalist(record.trials[number], good, in_order, sample, lost))
    return sorted(found, key=lambda finalist: (finalist.lost, -record.goal.sign * finalist.mean))


def too_close(found: list[Finalist], goal: Goal) -> list[Finalist]:
    """The runners-up that cannot be told apart from the first."""
    family = [finalist.sample for finalist in found]
    if found[0].repeats[0].fold:
        whole = [each for each in found if not each.lost]
        table = [[run.value(goal) for run in each.in_order] for each in whole]
        return [each for row, each in enumerate(whole) if row and indistinct_on_folds(table, row)]
    return [other for other in found[1:] if indistinct(family[0], other.sample, family)]


def winner(record: Record) -> Trial | None:
    """The trial to promote, tied or not: the first finalist's median seed, or else the best.

    After folds it is the first finalist itself, since each fold has trained on validation videos.
    """
    if found := finalists(record):
        return found[0].trial if record.header.folds else found[0].median_seed
    leaders = ranked(record.searched, record.goal)
    return leaders[0] if leaders and is_feasible(leaders[0], record.goal) else None
