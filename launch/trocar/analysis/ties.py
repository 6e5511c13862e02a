"""Which configurations cannot be told apart from the one that leads."""

from collections import defaultdict
from dataclasses import dataclass

from trocar.analysis.noise import Sample, indistinct
from trocar.analysis.ranking import finalists, is_feasible, ranked, too_close, winner
from trocar.store.record import Record
from trocar.store.trial import Trial


@dataclass(frozen=True)
class Ties:
    """The ties among a search's finalists, or among all of a grid's full-length trials.

    Each trial here stands for its configuration, repeats included.
    """

    leader: Trial
    confirmed: bool
    """Whether it leads on fresh seeds or on folds."""
    tied: list[Trial]
    """The trials that are tied with the leader, best first."""
    duplicates: dict[Trial, Trial]
    """For each trial whose learning curve repeats an earlier one: the first with that curve."""


def find_ties(record: Record) -> Ties | None:
    """The leader and those tied with it. None if no trial could win."""
    goal, best, found = record.goal, winner(record), finalists(record)
    if best is None:
        return None
    leader = found[0].trial if found else best
    samples = {finalist.trial: finalist.sample for finalist in found}
    tied = [finalist.trial for finalist in too_close(found, goal)] if found else []
    if not record.space.is_grid:
        return Ties(leader, bool(found), tied, {})
    cells = [t for t in ranked(record.searched, goal) if record.state(t) == "completed"]
    rest = [t for t in cells if is_feasible(t, goal) and t is not leader and t not in samples]
    for trial in [leader, *rest]:
        samples.setdefault(trial, Sample.of([trial], goal))
    family = list(samples.values())
    # A score on the validation split cannot be set against scores on folds.
    if not (found and record.header.folds):
        tied += [trial for trial in rest if indistinct(samples[leader], samples[trial], family)]
    duplicates = _duplicates(record, cells)
    # A duplicate of a tied cell is tied too, whichever of the two was repeated with fresh seeds.
    originals = {duplicates.get(trial, trial) for trial in [leader, *tied]}
    same = (t for t in cells if is_feasible(t, goal) and duplicates.get(t, t) in originals)
    tied = [trial for trial in dict.fromkeys([*tied, *same]) if trial is not leader]
    return Ties(leader, bool(found), tied, duplicates)


def _duplicates(record: Record, cells: list[Trial]) -> dict[Trial, Trial]:
    """Two cells are duplicates if they score the same in every epoch, with every shared seed."""
    curves: dict[int, dict[object, tuple[float, ...]]] = defaultdict(dict)
    for run in record.trials:
        if record.state(run) == "completed":
            number = run.number if run.confirms is None else run.confirms
            curves[number][run.setting] = tuple(
                e.metrics[record.goal.objective] for e in run.history
            )
    firsts: dict[tuple[float, ...], Trial] = {}
    duplicates = {}
    for trial in sorted(cells, key=lambda trial: trial.number):
        own = curves[trial.number]
        first = firsts.setdefault(own[trial.setting], trial)
        theirs = curves[first.number]
        if first is not trial and all(own[seed] == theirs[seed] for seed in own.keys() & theirs):
            duplicates[trial] = first
    return duplicates
