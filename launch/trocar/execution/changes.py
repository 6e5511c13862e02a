"""Which changes to a space would leave a sweep's trials incomparable. No pipeline is needed."""

from collections.abc import Sequence
from typing import Any

from trocar.analysis.verdict import trials_text
from trocar.store.record import Record
from trocar_spaces import Space
from trocar_spaces.matching import carry_over, differences, drawn_dimensions
from trocar_spaces.space import TRAINING_KEYS


def unfit_changes(record: Record, space: Space, movable: Sequence[str] = ()) -> list[str]:
    """A line for each. The paths in `movable` may differ between the two spaces' `data`."""
    changes = differences(_fixed_settings(record.space, movable), _fixed_settings(space, movable))
    if problem := _params_problem(record, space):
        changes += [*differences(record.space.region, space.region), problem]
    if space.budget.epochs > record.space.budget.epochs and not space.is_grid:
        changes.append("To train its leaders for longer, as a new sweep, use `trocar longer`.")
    return changes


def _params_problem(record: Record, space: Space) -> str | None:
    """Why the record's trials cannot be kept under these params and conditions, or None."""
    if space.region == record.space.region:
        return None
    old, new = record.space.tree, space.tree
    carried = {trial: carry_over(trial.choices, old, new) for trial in record.searched}
    if outside := [t for t, c in carried.items() if c is None or space.allowed.broken(c)]:
        return (
            f"That leaves {trials_text(outside)} outside the space. You may widen ranges and add "
            "options, but every value that was tried must stay."
            + " If an earlier run widened the space with an override, give that override again."
            * bool(record.header.space_changes and not record.header.overrides)
        )
    if space.is_grid and any(
        drawn_dimensions(old, trial.choices) != drawn_dimensions(new, choices or {})
        or (drawn_dimensions(old, trial.choices) and space.conditions != record.space.conditions)
        for trial, choices in carried.items()
    ):
        return (
            "A grid's cells share their draws from the ranges and choices beside it, so those "
            "and the conditions cannot change. You may add options to the grid itself."
        )
    return None


def _fixed_settings(space: Space, paths: Sequence[str]) -> dict[str, Any]:
    """The settings, apart from `params`, that a trial's score depends on. They cannot change."""
    return {
        **space.model_dump(mode="json", include=TRAINING_KEYS - {"folder"}),
        "data": _without_paths(space.data, paths),
        "budget": {"epochs": space.budget.epochs},
        "search": {
            **space.search.model_dump(include={"reduction", "seed"}),
            "first_rung": space.search.first_rung or 1,
            "early_stopping": space.early_stopping,
            "grid": space.is_grid,
        },
    }


def _without_paths(value: Any, paths: Sequence[str]) -> Any:
    if isinstance(value, dict):
        return {key: _without_paths(member, paths) for key, member in value.items()}
    return "a path" if value in paths else value
