"""Whole sweeps on made-up learning curves, with a simulated clock in place of the engine."""

import math

import optuna
from pydantic import BaseModel, ConfigDict, model_validator

from trocar.search.planner import Planner
from trocar.search.scores import Scores
from trocar.store.record import Record
from trocar_spaces import Space
from trocar_trainables.runtime.checkpoints import Epoch
from trocar_trainables.runtime.failures import Failure

UNIT = {"uniform": [0, 1]}


class Params(BaseModel):
    model_config = ConfigDict(extra="allow")
    x: float = 0.5

    @model_validator(mode="after")
    def _refuses_one_pair(self):
        if self.model_extra.get("a") == self.model_extra.get("b") == "clash":
            raise ValueError("these two clash")
        return self


class WithoutDefaults(Params):
    x: float | None = None


class Curves:
    """No space holds its defaults, so its sweeps have no baseline."""

    Params = WithoutDefaults
    metrics = {"score": "max", "latency": "min", "loss": "min"}
    stage_params = (("extractor.depth",),)


class WithDefaults(Curves):
    Params = Params


WITH_DEFAULTS = f"{__name__}:WithDefaults"


def make_space(params=None, **keys):
    defaults = {"name": "simulated", "pipeline": f"{__name__}:Curves", "objective": "score"}
    return Space(**(defaults | keys), params=params or {"x": UNIT})


def make_record(params=None, **keys):
    return Record.create(optuna.storages.InMemoryStorage(), make_space(params, **keys))


def extend(record, **budget):
    space = record.header.space
    record.update(space=space | {"budget": space["budget"] | budget})


def rising(params, epoch):
    return (1 - (params["x"] - 0.7) ** 2) * (1 - 0.5**epoch)


def run(record, curve=rising, *, workers=2, earlier=(), seconds=None, setup=None, legs=math.inf):
    """Run until the planner ends the sweep, or is "killed" at the end of that many legs.

    `curve` gives a score, all the metrics, or None to diverge. Returns the legs that were handed
    out, as (time, trial, target).
    """
    planner, hours = Planner(record, earlier), record.space.budget.hours
    now, handed, busy, asking = record.seconds, [], {}, True
    seconds = seconds or (lambda params: 1)
    while legs:
        left = hours * 3600 - now if hours else math.inf
        while asking and len(busy) < workers and (trial := planner.next_leg(busy.keys(), left)):
            assert trial.number not in busy
            assert trial.epochs < trial.target
            assert not trial.failure
            handed.append((now, trial, trial.target))
            wait = setup(trial.params) if setup and not trial.epochs else 0
            if wait:
                record.note(trial, setup_seconds=wait)
            deadline = math.inf if planner.must_finish(trial) else now + left
            busy[trial.number] = (now + wait + seconds(trial.params), deadline)
        if not busy:
            break
        trial = record.trials[min(busy, key=busy.get)]
        now, deadline = busy.pop(trial.number)
        took, metrics = seconds(trial.params), curve(trial.params, trial.epochs + 1)
        if metrics is None:
            record.set_failure(trial, Failure("diverged", "nan"))
        else:
            metrics = metrics if isinstance(metrics, dict) else {"score": metrics}
            record.add_epoch(trial, trial.epochs + 1, Epoch(metrics, took, now), now)
        asking = trial.failure or trial.epochs >= trial.target or now + took > deadline
        if asking:
            legs -= 1
        else:
            busy[trial.number] = (now + took, deadline)
    record.update(seconds=now)
    return handed


def scores_of(record):
    return Scores(record, record.space.rungs)


def total_epochs(record):
    return sum(trial.epochs for trial in record.trials)


def are_distinct(record):
    return len({frozenset(t.choices.items()) for t in record.searched}) == len(record.searched)
