"""What a sweep will run and how much disk it will need, told without training."""

import math
import random
import statistics
from collections import Counter
from contextlib import suppress
from itertools import islice

from pydantic import ValidationError

from trocar.analysis.progress import overshoot
from trocar.analysis.retention import LEADERS, SPARE
from trocar.storage.disk import size_of, size_text, stored_size
from trocar.storage.home import Home
from trocar_spaces import Space
from trocar_spaces.tree import count, sample, to_params
from trocar_trainables import DiskUse
from trocar_trainables.runtime.checkpoints import is_checkpoint
from trocar_trainables.storage.objects import Objects
from trocar_trainables.wording import counted

_SAMPLES = 16
"""How many configurations the pipeline is asked about."""
_OPEN_ENDED = 100
"""The number of trials to assume when only hours limit the sweep."""


def plan(space: Space) -> str:
    """As in `20 trials of up to 50 epochs, compared after epoch 1, 3, 9, 27`."""
    trials = "trials" if math.isinf(space.trials) else counted(space.trials, "trial")
    text = f"{trials} of up to {counted(space.budget.epochs, 'epoch')}"
    if hours := space.budget.hours:
        text += f" within {hours:g} h"
    if pauses := space.rungs[:-1]:
        text += f", compared after epoch {', '.join(map(str, pauses))}"
    if space.is_grid and (cells := len(space.cells)) > space.trials:
        text += (
            f"; the budget leaves out {cells - space.trials:.0f} of the grid's {cells:.0f} cells"
        )
    return text


def checkpoint_counts(space: Space, trials: float, workers: int) -> tuple[int, int]:
    """About how many checkpoints a sweep holds at its peak, and how many it leaves.

    A trial that may train on has two, its latest and its best, unless it has had one epoch only.
    """
    steps = space.rungs
    # The baseline is confirmed too.
    repeats = (
        (space.finalists + (not space.is_grid)) * space.confirm.repeats if space.confirm else 0
    )
    # The trials that get to each rung. Pruning spares those in reach of the next one.
    reach = [
        trials * min(1, overshoot(space) ** at * steps[0] / rung) for at, rung in enumerate(steps)
    ]
    first, second, third = [*reach, 0, 0][:3]
    completed = max(reach[-1], 1)
    stopped = min(SPARE + max(0, LEADERS - completed), trials - completed)
    doubled = trials - completed if steps[0] > 1 else second - completed
    left = completed + stopped + max(0, min(stopped, doubled)) + repeats
    waiting = min(first, max(second, SPARE + LEADERS))
    peak = waiting + (waiting if steps[0] > 1 else min(second, third + SPARE))
    return math.ceil(max(peak, left) + 2 * min(workers, trials)), math.ceil(left)


def describe_disk(space: Space, home: Home, workers: int) -> list[str]:
    """A line with the estimate beside what is free, and a warning if that is too little."""
    trials = space.trials if math.isfinite(space.trials) else _OPEN_ENDED
    peak, left = checkpoint_counts(space, trials, workers)
    stored = home.sweep(space.name).trials()
    free = math.inf if home.is_remote else home.disks.free()
    checkpoint, cache = _declared_sizes(space, home, trials) or (
        _mean_size(stored) or _mean_size(home.trainings(space.name)),
        0,
    )
    text = "Disk: " if math.isfinite(space.trials) else f"Disk, for {trials} trials: "
    if checkpoint:
        text += (
            f"about {size_text(peak * checkpoint)} at the peak and {size_text(left * checkpoint)} "
            f"at the end, in checkpoints of {size_text(checkpoint)}"
        )
    else:
        text += (
            f"about {counted(peak, 'checkpoint')} at the peak and {left} at the end, of a size "
            "that the pipeline does not give"
        )
    if cache:
        text += f", and up to {size_text(cache)} of cache"
    lines = [f"{text}; {size_text(free)} is free." if math.isfinite(free) else f"{text}."]
    if peak * checkpoint + cache - size_of(*(trial.local() for trial in stored)) > free:
        lines.append(
            "Warning: that may not fit. Free some space, lower budget.trials, or give another "
            "--home."
        )
    return lines


def _declared_sizes(space: Space, home: Home, trials: float) -> tuple[float, float] | None:
    """A checkpoint's mean size and the size of all cached stages, if the pipeline can tell."""
    pipeline = space.pipeline_class()
    if (disk_use := space.capabilities.checking.disk_use) is None:
        return None
    rng = random.Random(0)
    drawn = (to_params(space.tree, sample(space.tree, rng)) for _ in range(20 * _SAMPLES))
    distinct = {repr(params): params for params in drawn}
    uses: list[DiskUse] = []
    for params in distinct.values():
        # The search skips the combinations that the pipeline refuses, too.
        with suppress(ValidationError):
            context = space.recipe(params, space.search.seed, home.cache).context("cpu")
            uses.append(disk_use(pipeline.Params.model_validate(params), context))
        if len(uses) >= min(_SAMPLES, trials, count(space.tree)):
            break
    if not uses:
        return None
    users = Counter(key for use in uses for key in use.cache)
    stages = {key: size for use in uses for key, size in use.cache.items()}
    # If only one sample needs a stage, each trial is likely to need one of its own.
    cache = sum(
        size * (trials / len(uses) if users[key] == 1 else 1) for key, size in stages.items()
    )
    return statistics.fmean(use.checkpoint for use in uses), cache


def _mean_size(trials: list[Objects]) -> float:
    """Of the checkpoints that a sweep or `trocar train` has written; 0 if there are none."""
    each = (trial.below(name) for trial in trials for name in trial.list() if is_checkpoint(name))
    found = list(islice(each, 50))
    return stored_size(*found) / len(found) if found else 0
