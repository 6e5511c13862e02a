"""What a pipeline accepts: checking a space before it trains, and how far a range can widen."""

import copy
import inspect
import json
import math
import random
import re
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from pydantic import BaseModel, ValidationError

from trocar_spaces.conditions import MOST_LISTED
from trocar_spaces.matching import unplaced
from trocar_spaces.mistakes import spelling_problems
from trocar_spaces.space import Space
from trocar_spaces.spellings import rounded
from trocar_spaces.syntax import is_overridden, override
from trocar_spaces.tree import (
    Choices,
    Conditions,
    Range,
    combinations,
    count,
    dimensions,
    sample,
    to_params,
)
from trocar_trainables import InputError
from trocar_trainables.settings import describe, reject_dropped_keys
from trocar_trainables.wording import suggest

MOST_GRID_CELLS = 10_000
_DRAWS = 1000
"""A space in which this many random configurations are all refused counts as having no other."""
_CONDITION_DRAWS = 20_000
"""The same for conditions, which are quick to test, and may well be met rarely."""

_STEP_SHARES = (1, 1 / 2, 1 / 4, 1 / 8)
"""If the pipeline refuses a full step beyond a bound, these parts of the step are tried in turn."""


def check_interface(space: Space) -> None:
    """Raise `InputError` if the space's pipeline lacks what a sweep needs."""
    pipeline = space.pipeline_class()
    wanted = ("Params", "metrics", "step", "save", "load")
    if missing := [name for name in wanted if not hasattr(pipeline, name)]:
        raise InputError(f"pipeline: {space.pipeline} lacks {', '.join(missing)}.")
    if not (inspect.isclass(pipeline.Params) and issubclass(pipeline.Params, BaseModel)):
        raise InputError(f"pipeline: {space.pipeline}.Params must be a pydantic model.")
    if not pipeline.metrics or not set(dict(pipeline.metrics).values()) <= {"max", "min"}:
        raise InputError(f'pipeline: {space.pipeline}.metrics must map names to "max" or "min".')


def extremes(space: Space) -> Iterator[Choices]:
    """Partial choices that between them reach every option and both ends of every range."""
    yield {}
    for node, conditions in dimensions(space.tree):
        values = (node.low, node.high) if isinstance(node, Range) else node.options
        yield from ({**conditions, node.name: value} for value in values)


def param_problems(space: Space, choices: Choices) -> list[str]:
    """Why this configuration may not be trained. Empty if it may."""
    broken = [f"conditions: `{text}` is not met." for text in space.allowed.broken(choices)]
    return broken or _refusals(space, choices)


def _refusals(space: Space, choices: Choices) -> list[str]:
    """Why the pipeline refuses this configuration. Empty if it takes it."""
    return _model_problems(space.pipeline_class().Params, to_params(space.tree, choices), "params")


def valid_default(space: Space) -> Choices:
    """The default configuration or, if that may not be trained, always the same valid one."""
    default = space.default_choices()
    return next((c for c in _examples(space) if not param_problems(space, c)), default)


def _examples(space: Space) -> Iterator[Choices]:
    """The default configuration, and then enough others to find a valid one if there is any."""
    yield space.default_choices()
    is_listed = space.conditions and count(space.tree) <= MOST_LISTED
    yield from _draws(space, _CONDITION_DRAWS if space.conditions and not is_listed else _DRAWS)
    yield from combinations(space.tree) if is_listed else ()


def _draws(space: Space, number: int) -> Iterator[Choices]:
    rng = random.Random(0)
    return (sample(space.tree, rng) for _ in range(number))


def _model_problems(model: type[BaseModel], given: dict[str, Any], section: str) -> list[str]:
    try:
        reject_dropped_keys(model.model_validate(given), given)
    except ValidationError as error:
        return describe(error, section)
    except ValueError as error:
        return [f"{section}: {error}"]
    return []


def find_problems(space: Space, overridden: list[str]) -> list[str]:
    """All that is wrong with the objective, the data settings and the params."""
    pipeline = space.pipeline_class()
    problems = [
        f"{key}: {space.pipeline} has no metric {metric!r}: {suggest(metric, pipeline.metrics)}"
        for key, metrics in (("objective", space.objective), ("constraints", space.constraints))
        for metric in metrics
        if not space.direction(metric)
    ]
    problems += _resource_problems(space)
    if space.confirm and space.confirm.folds and not space.capabilities.deal_folds:
        problems.append(f"confirm.folds: {space.pipeline} has no `deal_folds`. Use confirm.seeds.")
    if model := space.capabilities.Data:
        problems += _model_problems(model, space.data, "data")
    for number, start in enumerate(space.search.start):
        problems += [
            f"search.start.{number}: {key} does not hold this value. Change one of the two."
            for key in unplaced(space.tree, start, "params")
            if not is_overridden(key, overridden)
        ]
    problems += spelling_problems(space) or _range_problems(space) or _condition_problems(space)
    return list(dict.fromkeys(problems))


def _condition_problems(space: Space) -> list[str]:
    if not space.conditions:
        return []
    never_met = set(space.conditions)
    for choices in _examples(space):
        broken = space.allowed.broken(choices)
        if not (broken or _refusals(space, choices)) and space.trials:
            return []
        never_met.intersection_update(broken)
    named = " and ".join(f"`{text}`" for text in space.conditions if text in never_met)
    return [
        f"conditions: found no valid configuration that meets {named or 'them all'}. Change the "
        "condition or the ranges."
    ]


def _resource_problems(space: Space) -> Iterator[str]:
    gpus, most = space.resources.gpus or 0, space.capabilities.max_gpus
    if gpus > most:
        yield (
            f"resources.gpus: a trial of {space.pipeline} uses {most} at most, so of {gpus:g} the "
            f"rest would idle. Set {most}, and trials run side by side on the others."
        )
    if 0 < gpus < 1 and space.exclusive_metrics:
        yield (
            f"resources.gpus: on a shared GPU, {space.exclusive_metrics[0]} would measure the "
            "other trials too. Set 1, or leave it out."
        )


def _range_problems(space: Space) -> list[str]:
    if count(space.tree, grid_only=True) > MOST_GRID_CELLS:
        return [f"params: the grid has over {MOST_GRID_CELLS:,} cells. Use `choice` instead."]
    rng, valid = random.Random(0), None
    ranges = [[node.name] for node, _ in dimensions(space.tree) if isinstance(node, Range)]
    problems: list[str] = []
    for known in extremes(space):
        found = [p for p in _refusals(space, space.complete(known)) if p not in problems]
        # What is refused only in some combinations is fine: the search skips those.
        others = (sample(space.tree, rng, known) for _ in range(30))
        if found and all(_refusals(space, choices) for choices in others):
            if valid is None:
                valid = [c for c in _draws(space, _DRAWS) if not _refusals(space, c)]
            # A rule of the whole model names no key. It may cut off a range, as `low < 0.5` does.
            if valid and list(known)[-1:] in ranges:
                found = [p for p in found if not p.startswith("params: ")]
            problems += [p for p in found if not _has_other_causes(space, p, known, valid)]
    return problems


def _has_other_causes(space: Space, problem: str, suspects: Choices, valid: list[Choices]) -> bool:
    """Whether the other dimensions can bring a problem about, with valid values for the suspects.

    Under the rule `low < high`, the top of `low` fits no `high`, yet it is no mistake: a small
    `high` breaks the rule too. A dropout of 1.5 is one, since nothing else has that problem.
    """
    rng = random.Random(1)
    kept = ({name: choices[name] for name in suspects if name in choices} for choices in valid)
    found = (p for known in kept for p in _refusals(space, sample(space.tree, rng, known)))
    return _without_values(problem) in map(_without_values, found)


def _without_values(problem: str) -> tuple[str, str]:
    key, _, message = problem.partition(": ")
    return key, re.sub(r"'[^']*'|-?\b\d[\d.e+-]*", "", message)


def wider_bounds(space: Space, ask_pipeline: bool = True) -> dict[str, list[float]]:
    """A wider low and high bound for each range, by name. An end at a hard limit stays as it is.

    An end moves by the range's width, or by a factor of ten on a log scale. It stops at 0 and at 1,
    where many parameters lose their meaning. The hard limits are 0, a count of 1, and whatever the
    pipeline's `Params` refuses.

    Raises:
        InputError: `ask_pipeline` is set, and the pipeline cannot be imported.
    """
    if ask_pipeline:
        space.pipeline_class()
    bounds = {}
    for node, conditions in dimensions(space.tree):
        if isinstance(node, Range):
            accepts = partial(_accepts, space, node, conditions) if ask_pipeline else lambda _: True
            bounds[node.name] = [_move(node, end, accepts) for end in (node.low, node.high)]
    return bounds


def range_override(space: Space, node: Range, low: float, high: float) -> str:
    """The `KEY=VALUE` that gives one range these bounds, and changes nothing else."""
    wanted: Any = copy.deepcopy({"params": space.params})
    keys, values = [], [wanted]
    for key in ("params", *node.path):
        keys.append(str(key))
        values.append(values[-1][key])
    values[-1][:] = [
        int(end) if end == round(end) and abs(end) < 1e6 else end for end in (low, high)
    ]
    # A key with a dot in it, or one that a variant sets too, needs an override of its parent.
    while len(keys) > 1 and (
        any({".", "="} & set(key) for key in keys)
        or override({"params": space.params}, keys, values[-1]) != wanted
    ):
        del keys[-1], values[-1]
    return f"{'.'.join(keys)}={json.dumps(values[-1], ensure_ascii=False)}"


def _move(node: Range, end: float, accepts: Callable[[float], bool]) -> float:
    direction = 1 if end == node.high else -1
    if end == 0 or (node.integer and end == 1 and direction < 0):
        return end
    outwards, inwards = (math.ceil, math.floor) if direction > 0 else (math.floor, math.ceil)
    for share in _STEP_SHARES:
        if node.log:
            moved = end * 10 ** (direction * share)
        else:
            moved = end + direction * (node.high - node.low) * share
        # An end moves by whole steps, so that the values that were tried stay in the range.
        if node.step and abs(moved) < math.inf:
            moved = node.nth(outwards(round(node.index(moved), 6)))
        for stop in (0, 1):
            if min(end, moved) < stop < max(end, moved):
                moved = node.nth(inwards(node.index(stop))) if node.step else stop
        moved = moved if node.step else rounded(moved)
        is_further = 0 < (moved - end) * direction < math.inf
        if is_further and (moved > 0 or not node.log) and accepts(moved):
            return moved
    return end


def _accepts(space: Space, node: Range, conditions: Conditions, value: float) -> bool:
    """Whether the pipeline takes this value in some configuration."""
    rng, known = random.Random(0), {**conditions, node.name: value}
    try:
        return any(not param_problems(space, sample(space.tree, rng, known)) for _ in range(10))
    except Exception:
        # A user's validator may raise anything for a value that their space never gives it.
        return False
