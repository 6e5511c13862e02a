"""How far a range can be widened, and the override that does it."""

import copy
import json
import math
import random
from collections.abc import Callable
from functools import partial
from typing import Any

from trocar_spaces.overrides import override
from trocar_spaces.space import Space
from trocar_spaces.tree import Conditions, Range, dimensions, sample
from trocar_spaces.validation import param_problems

_STEP_SHARES = (1, 1 / 2, 1 / 4, 1 / 8)
"""If the pipeline refuses a full step beyond a bound, these parts of the step are tried in turn."""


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
    for share in _STEP_SHARES:
        if node.log:
            moved = end * 10 ** (direction * share)
        else:
            step = (node.high - node.low) * share
            moved = end + direction * (math.ceil(step) if node.integer else step)
        for stop in (0, 1):
            if min(end, moved) < stop < max(end, moved):
                moved = stop
        moved = int(moved) if node.integer else float(f"{moved:.6g}")
        if 0 < (moved - end) * direction < math.inf and accepts(moved):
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
