"""Which trials' checkpoints a user can want: to promote, to ensemble or to compare."""

import copy
from collections.abc import Collection, Hashable
from dataclasses import dataclass, field, replace
from weakref import WeakKeyDictionary

from optuna.distributions import FloatDistribution

from trocar.analysis.ranking import pareto_front, ranked, winner
from trocar.store.record import Record
from trocar.store.trial import Trial
from trocar.text import flatten

LEADERS = 5
"""How many of the best trials are kept, however early they were stopped."""
SPARE = 15
"""How many more a sweep leaves unpruned, because an extension would promote them first."""


@dataclass
class _Cache:
    kinds: dict[int, list[Hashable]] = field(default_factory=dict)
    ensemble_by: list[str | None] = field(default_factory=list)
    """Empty until the pipeline has been imported."""
    import_failed: bool = False
    answers: dict[bool, tuple[object, set[int]]] = field(default_factory=dict)
    """The last result with `without` and the last with none, each with the state that gave it."""


_caches: WeakKeyDictionary[Record, _Cache] = WeakKeyDictionary()


def worth_keeping(record: Record, without: Collection[int] = ()) -> set[int]:
    """The numbers of the trials whose best checkpoint a user can want.

    They are the completed trials, the leaders, the winner, the Pareto front, the best on each
    objective, and the best for each value of the pipeline's `ensemble_by`. While a sweep runs,
    trials leave this set as well as enter it. The trials in `without` count as not yet trained.

    Any thread may call this. It is worked out again only if the record has changed.
    """
    cache = _caches.setdefault(record, _Cache())
    state = [(t.epochs, t.revision, t.failure) for t in record.trials], record.header, set(without)
    known, numbers = cache.answers.get(bool(without), (None, set()))
    if state != known:
        # A copy, since the driver may add or replace epochs meanwhile.
        snapshot = copy.copy(record)
        snapshot.trials = [
            replace(trial, history=[] if trial.number in without else list(trial.history))
            for trial in record.trials
        ]
        numbers = {trial.number for trial in _choose(snapshot, cache)}
        cache.answers[bool(without)] = state, numbers
    return set(numbers)


def _choose(record: Record, cache: _Cache) -> list[Trial]:
    goal, confirm = record.goal, record.space.confirm
    order = ranked(record.searched, goal)
    kept = [trial for trial in record.trials if record.state(trial) == "completed"]
    kept += order[: max(LEADERS, confirm.finalists if confirm else 0)]
    kept += filter(None, [winner(record)])
    if len(goal.directions) > 1:
        # The front holds the best on each objective, of those within the constraints.
        kept += pareto_front(record)
    best_of_kind: dict[Hashable, Trial] = {}
    for trial in order:
        if trial.number not in cache.kinds:
            cache.kinds[trial.number] = _kinds(record, trial, cache)
        for kind in cache.kinds[trial.number]:
            best_of_kind.setdefault(kind, trial)
    return [*kept, *best_of_kind.values()]


def _kinds(record: Record, trial: Trial, cache: _Cache) -> list[Hashable]:
    """A trial's value of `ensemble_by`. If that cannot be told, each of its discrete choices."""
    if not cache.import_failed:
        try:
            if not cache.ensemble_by:
                cache.ensemble_by = [record.space.capabilities.ensemble_by]
            if (key := cache.ensemble_by[0]) is None:
                return []
            return [str(dict(flatten(record.resolved(trial)))[key])]
        except (Exception, SystemExit):
            # The user's code may be missing here, or raise anything.
            cache.import_failed = not cache.ensemble_by
    return [
        (name, repr(value))
        for name, value in trial.choices.items()
        if not isinstance(record.distributions[name], FloatDistribution)
    ]
