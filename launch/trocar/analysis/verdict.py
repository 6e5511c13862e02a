"""A sweep's result in sentences, for both the terminal and the report."""

from collections import Counter, defaultdict
from collections.abc import Iterable

from trocar.analysis.gain import Gain, gain, training_seconds
from trocar.analysis.naming import value_text
from trocar.analysis.ranking import finalists, pareto_front, winner
from trocar.analysis.ties import Ties, find_ties
from trocar.store.header import Act
from trocar.store.record import Record
from trocar.store.trial import Trial
from trocar.text import breach_text, duration, number
from trocar_spaces.tree import dimensions
from trocar_trainables.wording import counted

_MOST_LISTED = 8


def choices_line(record: Record, trial: Trial) -> str:
    nodes = (node for node, _ in dimensions(record.space.tree) if node.name in trial.choices)
    return " ".join(f"{node.name}={value_text(node, trial.choices[node.name])}" for node in nodes)


def state_text(record: Record, trial: Trial) -> str:
    """As in `completed, the baseline`."""
    role = ", the baseline" * (trial is record.baseline) + ", added" * (
        trial.number in record.header.added
    )
    return record.state(trial) + role + breach_text(trial.broken(record.goal))


def repeat_text(record: Record, trial: Trial) -> str:
    """What a confirming trial is, as in `repeat of 007` or `fold 2 of 007`."""
    folds = record.header.folds
    if trial.fold and trial.fold["val"] in folds:
        return f"fold {folds.index(trial.fold['val']) + 1} of {trial.confirms:03d}"
    return f"{'fold' if trial.fold else 'repeat'} of {trial.confirms:03d}"


def tally(record: Record) -> str:
    """As in `demo: 6 stopped, 2 completed; 18 epochs in 40 s.`"""
    states = Counter(record.state(trial) for trial in record.trials)
    counts = ", ".join(f"{count} {state}" for state, count in states.most_common()) or "no trials"
    epochs = counted(sum(trial.epochs for trial in record.trials), "epoch")
    return f"{record.space.name}: {counts}; {epochs} in {duration(record.seconds)}."


def trials_text(trials: Iterable[Trial]) -> str:
    """As in `trial 3` and `trials 0, 1 and 4`."""
    numbers = [str(number) for number in sorted(trial.number for trial in trials)]
    if len(numbers) > _MOST_LISTED + 1:
        numbers[_MOST_LISTED:] = [f"{len(numbers) - _MOST_LISTED} more"]
    *firsts, last = numbers
    return f"trials {', '.join(firsts)} and {last}" if firsts else f"trial {last}"


def headline(record: Record) -> list[str]:
    """What won, what it gained over the baseline, and what that cost."""
    best, ties = winner(record), find_ties(record)
    if best is None or ties is None:
        scored = any(trial.scored for trial in record.trials)
        return ["No trial meets the constraints." if scored else "No trial has a score."]
    is_ranked = ties.tied or (record.space.is_grid and not ties.confirmed)
    title = "Highest ranked" if is_ranked else "Winner" if ties.confirmed else "Best"
    score = f"trial {best.number}, {_score(record, best)} (one seed)"
    if ties.confirmed:
        first = finalists(record)[0]
        score = (
            f"trial {first.trial.number}, with {record.goal.objective} {number(first.mean)} ± "
            f"{number(first.spread)} over {len(first.values)} {_unit(record)}"
        )
    tie = f"Tied for best{_so_far(record)}: {trials_text([ties.leader, *ties.tied])}."
    seconds = training_seconds(record)
    spent = f"The sweep has spent {duration(seconds)} of training"
    if (found := gain(record)) and found.baseline.total_seconds:
        spent += f", {seconds / found.baseline.total_seconds:.1f} times the baseline's"
    return [
        *[tie] * bool(ties.tied),
        f"{title}{_so_far(record)}: {score}.",
        *_on_baseline(record, found),
        f"{spent}.",
    ]


def verdict(record: Record) -> list[str]:
    """The headline, and then how sure it is and what to try."""
    best, ties = winner(record), find_ties(record)
    lines = headline(record)
    if best is None or ties is None:
        return lines
    lines += _on_repeats(record, best, ties) if ties.confirmed else _on_one_seed(record)
    lines += _advice(record, best) if record.header.finished else []
    copies: dict[Trial, list[Trial]] = defaultdict(list)
    for duplicate, first in ties.duplicates.items():
        copies[first].append(duplicate)
    lines += [
        f"The learning curves of {trials_text([first, *duplicates])} are identical: what differs "
        f"between them did not change {record.goal.objective}."
        for first, duplicates in list(copies.items())[:_MOST_LISTED]
    ]
    if len(record.goal.directions) > 1:
        front = ", ".join(str(trial.number) for trial in pareto_front(record))
        lines.append(f"Pareto front: trials {front}.")
    if failed := record.failed:
        lines.append(f"Running the sweep again retries what failed ({len(failed)} of its trials).")
    return lines


def space_change_lines(record: Record) -> list[str]:
    """A sentence for each change to the sweep's `params`, oldest first."""
    return [
        f"The space changed on {change.time[:10]} at {change.time[11:16]}, before trial "
        f"{change.first_trial}: {'; '.join(change.differences)}"
        for change in record.header.space_changes
    ]


def act_line(act: Act) -> str:
    answer = f"Refused: {act['text']}" if act["refused"] else act["text"]
    return f"Asked by {act['by']} on {act['time'][:10]} at {act['time'][11:16]}. {answer}"


def _on_baseline(record: Record, found: Gain | None) -> list[str]:
    if not (baseline := record.baseline):
        return []
    start = f"Baseline: trial {baseline.number}"
    if found is None:
        state = "has yet to finish" if baseline.epochs < baseline.target else "was stopped"
        state = record.state(baseline) if baseline.failure else state
        return [f"{start} {state}, so the gain is not known."]
    if found.has_won:
        return [f"{start}, which nothing has beaten. The gain is 0."]
    noise = f"the noise over {_unit(record)}" if found.confirmed else "the noise of one seed"
    score = number(found.value) + breach_text(baseline.broken(record.goal))
    size = f"{number(found.gain)}, which {'exceeds' if found.exceeds_noise else 'is within'}"
    return [f"{start}, with {score}. The gain is {size} {noise}."]


def _advice(record: Record, best: Trial) -> list[str]:
    if record.space.is_grid:
        return []
    if not record.baseline:
        return [
            "To learn what the search gains, give the settings that you use now as search.start."
        ]
    if (found := gain(record)) is None or found.exceeds_noise:
        return []
    ways = ["search other parameters or wider ranges", "raise the budget"]
    if best.best_epoch(record.goal) == record.space.budget.epochs > 1:
        ways.append("train the leaders for longer (trocar longer)")
    if not found.has_won:
        more = f"raise confirm.{'folds' if record.header.folds else 'seeds'}"
        ways.append(f"{more if record.space.confirm else 'set confirm'} to resolve a small gain")
    return [f"To gain more, {', '.join(ways[:-1])}, or {ways[-1]}."]


def _on_one_seed(record: Record) -> list[str]:
    advice = "" if record.space.confirm else " Set confirm to repeat the leading cells."
    caution = f"One seed cannot show that a cell is better than another.{advice}"
    return [caution] * record.space.is_grid


def _on_repeats(record: Record, best: Trial, ties: Ties) -> list[str]:
    first, *others = finalists(record)
    lines = []
    if record.header.folds:
        lines.append(
            "The validation videos chose the finalists. The folds' scores chose the winner and "
            "each fold's epoch, so they are optimistic too. Only the test videos have had no say."
        )
    else:
        lines.append(f"Its median seed ships: trial {best.number}, {_score(record, best)}.")
    lines += [
        f"Trial {other.trial.number} ({number(other.mean)} ± {number(other.spread)}) cannot "
        "be told apart from it."
        for other in others
        if other.trial in ties.tied
    ]
    repeated = {other.trial for other in others}
    if once := [trial for trial in ties.tied if trial not in repeated]:
        lines.append(
            f"On one seed, {trials_text(once)} cannot be told apart from it. "
            "A larger confirm.finalists repeats more cells."
        )
    return lines + [
        f"Trial {other.trial.number} is ranked down: {other.lost} of its {_unit(record)} "
        f"{'failed, ' * bool(record.header.folds)}diverged or broke a constraint."
        for other in (first, *others)
        if other.lost
    ]


def _unit(record: Record) -> str:
    return "folds" if record.header.folds else "fresh seeds"


def _score(record: Record, trial: Trial) -> str:
    goal = record.goal
    score = f"{goal.objective} {number(trial.value(goal))} at epoch {trial.best_epoch(goal)}"
    floor = trial.best_metrics(goal).get(f"{goal.objective}/floor")
    return score if floor is None else f"{score}, against {number(floor)} for a constant answer"


def _so_far(record: Record) -> str:
    return "" if record.header.finished else " so far"
