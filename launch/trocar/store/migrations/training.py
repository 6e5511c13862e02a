"""Carrying on a `trocar train` that an earlier release began. It has checkpoints and no record."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from trocar.store.defaults import Params
from trocar.store.header import FORMAT
from trocar.store.migrations.record import with_former_defaults
from trocar_spaces import Space
from trocar_trainables.runtime.checkpoints import Checkpoints
from trocar_trainables.runtime.recipe import Recipe


def find_training(
    space: Space, recipe: Recipe, inputs: list[Any], find: Callable[..., Checkpoints]
) -> tuple[Recipe, Checkpoints]:
    """The recipe and the checkpoints to carry on with, whichever release began the training.

    `find` gives the checkpoints whose folder is named by its arguments. Format 1 named it by none.
    Later ones add `inputs`, which cover the defaults of a user's pipeline, and a shipped one's.
    """
    is_shipped = space.pipeline in ("segmentation", "reports")
    resolved = space.resolve(recipe.params) if is_shipped else None
    folders = {1: find(), FORMAT: find(*inputs, resolved)}
    if resolved and space.pipeline == "reports":
        folders[2] = find(*inputs, _reports_in_format_2(resolved))
    stored = (n for n, x in folders.items() if x.objects.local().exists() or x.objects.list())
    began_as = min(stored, default=FORMAT)
    checkpoints = folders[began_as]
    recipe = replace(
        recipe,
        params=with_former_defaults(space, [], began_as)(recipe.params),
        metrics_version=1 if began_as == 1 else None,
    )
    if _kept_closest(checkpoints):
        goal = replace(recipe.goal, keeps_closest=True)
        return replace(recipe, goal=goal), replace(checkpoints, goal=goal)
    return recipe, checkpoints


def _reports_in_format_2(resolved: Params) -> Params:
    """The reports pipeline's resolved parameters, as they were written under format 2."""
    added = ("normalization", "drop_regions")
    former = resolved | {
        part: {key: value for key, value in resolved[part].items() if key not in added}
        for part in ("regions", "extractor", "captioner")
    }
    former["captioner"]["max_regions"] = resolved["captioner"]["max_regions"] or 6
    return former


def _kept_closest(checkpoints: Checkpoints) -> bool:
    """Formats 1 and 2 kept another epoch of a training that never met its constraints."""
    goal = checkpoints.goal
    # Without constraints the epoch is the same.
    stored = [checkpoints.history_of(name) for name in checkpoints.stored()] if goal.limits else []
    if not (history := [epoch.metrics for epoch in max(stored, key=len, default=[])]):
        return False
    kept = set(map(len, stored))
    closest = replace(goal, keeps_closest=True).best_epoch(history)
    return goal.best_epoch(history) not in kept and closest in kept
