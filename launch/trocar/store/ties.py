"""Which configurations cannot be told apart from the one that leads."""

from collections import defaultdict
from dataclasses import dataclass

from trocar.store.noise import Sample, indistinct
from trocar.store.ranking import finalists, is_feasible, ranked, too_close, winner
from trocar.store.record import Record
from trocar.store.trial import Trial


@dataclass(frozen=True)
class Contest:
    """Among a search's finalists, or among all of a grid's full-length trials.

    A trial of the search stands for its configuration, repeats included.
    """

    leader: Trial
    confirmed: bool
    """Whether it leads on fresh seeds."""
    tied: list[Trial]
    """With the leader, best first."""
    twins: dict[Trial, Trial]
    """Trials whose learning curves are those of an earlier trial, with the first such trial."""


def contest(record: Record) -> Contest | None:
    """None if no trial could win."""
    goal, best, found = record.goal, winner(record), finalists(record)
    if best is None:
        return None
    leader = found[0].trial if found else best
    samples = {finalist.trial: finalist.sample for finalist in found}
    tied = [finalist.trial for finalist in too_close(found)] if found else []
    if not record.space.is_grid:
        return Contest(leader, bool(found), tied, {})
    cells = [t for t in ranked(record.searched, goal) if record.state(t) == "completed"]
    rest = [t for t in cells if is_feasible(t, goal) and t is not leader and t not in samples]
    for trial in [leader, *rest]:
        samples.setdefault(trial, Sample.of([trial], goal))
    family = list(samples.values())
    tied += [trial for trial in rest if indistinct(samples[leader], samples[trial], family)]
    twins = _twins(record, cells)
    # What is identical to a tied cell is tied, whichever of the two was repeated.
    originals = {twins.get(trial, trial) for trial in [leader, *tied]}
    same = (t for t in cells if is_feasible(t, goal) and twins.get(t, t) in originals)
    tied = [trial for trial in dict.fromkeys([*tied, *same]) if trial is not leader]
    return Contest(leader, bool(found), tied, twins)


def _twins(record: Record, cells: list[Trial]) -> dict[Trial, Trial]:
    """Identical means the same objective after every epoch, with every seed that both have."""
    curves: dict[int, dict[int, tuple[float, ...]]] = defaultdict(dict)
    for run in record.trials:
        if record.state(run) == "completed":
            number = run.number if run.confirms is None else run.confirms
            curves[number][run.seed] = tuple(e.metrics[record.goal.objective] for e in run.history)
    firsts: dict[tuple[float, ...], Trial] = {}
    twins = {}
    for trial in sorted(cells, key=lambda trial: trial.number):
        own = curves[trial.number]
        first = firsts.setdefault(own[trial.seed], trial)
        theirs = curves[first.number]
        if first is not trial and all(own[seed] == theirs[seed] for seed in own.keys() & theirs):
            twins[trial] = first
    return twins
