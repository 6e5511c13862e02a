"""A sentence on what a sweep will run, for `check` and `sweep` to print."""

import math

from trocar.search.halving import rungs
from trocar_spaces import Space
from trocar_spaces.tree import count
from trocar_trainables.wording import counted


def plan(space: Space) -> str:
    """As in `20 trials of up to 50 epochs, compared after epoch 1, 3, 9, 27`."""
    trials = "trials" if math.isinf(space.trials) else counted(space.trials, "trial")
    text = f"{trials} of up to {counted(space.budget.epochs, 'epoch')}"
    if hours := space.budget.hours:
        text += f" within {hours:g} h"
    if pauses := rungs(space)[:-1]:
        text += f", compared after epoch {', '.join(map(str, pauses))}"
    if space.is_grid and (cells := count(space.tree, grid_only=True)) > space.trials:
        text += (
            f"; the budget leaves out {cells - space.trials:.0f} of the grid's {cells:.0f} cells"
        )
    return text
