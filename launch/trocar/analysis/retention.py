"""Which checkpoints stay. Sweeps, `clean` and the mirror all ask here."""

import copy
from collections.abc import Collection, Hashable
from dataclasses import replace

from optuna.distributions import FloatDistribution

from trocar.analysis.ranking import pareto_front, ranked, winner
from trocar.store.record import Record
from trocar.store.trial import Trial
from trocar.text import flatten

LEADERS = 5
"""How many of the best trials are kept, however early they were stopped."""
SPARE = 15
"""How many more a sweep does not give up, because an extension would promote them first."""


def checkpoints_to_keep(
    record: Record, cleaned: Collection[int] | None = None
) -> dict[int, set[int]]:
    """The epochs whose checkpoints stay, for each trial that will not train on.

    Any other trial has its latest and its best. `clean` names further trials in `cleaned`.
    """
    if record.header.keeps_all and cleaned is None:
        return {}
    wanted = worth_keeping(record)
    return {
        t.number: {t.best_epoch(record.goal)} if t.scored and t.number in wanted else set()
        for t in record.trials
        if t.number in (cleaned or ())
        or record.is_given_up(t)
        or record.state(t) in ("completed", "diverged")
    }


def worth_keeping(record: Record, without: Collection[int] = ()) -> set[int]:
    """The numbers of the trials whose best checkpoint a user can want.

    They are the completed trials, the leaders, the winner, the Pareto front, the best on each
    objective, and the best for each value of the pipeline's `ensemble_by`. While a sweep runs,
    trials leave this set as well as enter it. The trials in `without` count as not yet trained.
    """
    # A copy, since the driver may add or replace epochs while the mirror's thread asks.
    trials, record = list(record.trials), copy.copy(record)
    record.trials = [
        replace(trial, history=[] if trial.number in without else list(trial.history))
        for trial in trials
    ]
    if record.header.keeps_all:
        return {trial.number for trial in record.trials if trial.history}
    order, confirm = ranked(record.searched, record.goal), record.space.confirm
    kept = [trial for trial in record.trials if record.state(trial) == "completed"]
    kept += order[: max(LEADERS, confirm.finalists if confirm else 0)]
    kept += filter(None, [winner(record)])
    if len(record.goal.directions) > 1:
        # The front holds the best on each objective, of those within the constraints.
        kept += pareto_front(record)
    keys = record.kinds_by()
    kept += {kind: t for t in reversed(order) for kind in _kinds(record, t, keys)}.values()
    return {trial.number for trial in kept}


def _kinds(record: Record, trial: Trial, keys: list[str] | None) -> list[Hashable]:
    """A trial's value of `ensemble_by`. If that is not known, each of its discrete choices."""
    if keys is not None:
        params = dict(flatten(trial.resolved or trial.params)) if keys else {}
        return [str(params.get(key)) for key in keys]
    return [
        (name, repr(value))
        for name, value in trial.choices.items()
        if not isinstance(record.distributions[name], FloatDistribution)
    ]
