"""What a sweep gained over its baseline, and whether that is more than noise."""

from dataclasses import dataclass

from trocar.analysis.noise import Sample, indistinct
from trocar.analysis.ranking import finalists, too_close, winner
from trocar.store.record import Record
from trocar.store.trial import Trial


@dataclass(frozen=True)
class Gain:
    baseline: Trial
    value: float
    """The baseline's score, measured as the winner's is."""
    gain: float
    """Positive if the winner is better, whichever way the objective goes."""
    exceeds_noise: bool
    confirmed: bool
    """Whether both scores are means over the same fresh seeds or folds."""
    has_won: bool
    """Whether the baseline is the winner itself."""


def gain(record: Record) -> Gain | None:
    """None until there is a winner, and a baseline that has trained to full length."""
    goal, baseline, best = record.goal, record.baseline, winner(record)
    if not (best and baseline and record.state(baseline) == "completed"):
        return None
    found = finalists(record)
    leader = found[0].trial if found else best
    own = next((each for each in found if each.trial is baseline), None)
    # A mean that lacks a fold cannot be compared with the others.
    if own and not (record.header.folds and own.lost):
        ours, theirs, confirmed = found[0].sample, own.sample, True
        is_tied = own in too_close(found, goal)
    else:
        ours, theirs, confirmed = Sample.of([leader], goal), Sample.of([baseline], goal), False
        is_tied = indistinct(ours, theirs, [ours, theirs])
    ahead = goal.sign * (ours.mean - theirs.mean) + 0.0
    return Gain(
        baseline, theirs.mean, ahead, ahead > 0 and not is_tied, confirmed, leader is baseline
    )


def training_seconds(record: Record) -> float:
    """The compute that a sweep has spent, over all workers."""
    return sum(trial.total_seconds for trial in record.trials)
