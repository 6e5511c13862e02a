"""What still fits in a budget of hours."""

import numpy as np

from trocar.analysis.ranking import repeats_to_expect
from trocar.search.scores import Indices, Scores
from trocar.store.record import Record
from trocar_spaces import Space
from trocar_spaces.keywords import VARIANT
from trocar_spaces.tree import dimensions


class TimeBudget:
    """Estimates legs' durations from those measured so far, and sets time aside to confirm."""

    def __init__(
        self, record: Record, scores: Scores, leaders: Indices, workers: int, seconds_left: float
    ) -> None:
        space = record.space
        self._scores, self._full = scores, space.budget.epochs
        measured, setups = scores.epochs > 0, scores.setup_seconds.copy()
        if _shares_all_stages(space):
            # The first trials built the stages, or waited for them. No other trial will have to.
            setups[:workers] = min(setups[workers:][measured[workers:]], default=0)
        self._epoch = self._setup = 0.0
        if measured.any():
            self._epoch = float(scores.epoch_seconds[measured].mean())
            self._setup = float(setups[measured].mean())
        # A trial's first leg may have built stages, which its later legs find in the cache.
        self._reload = float(min(setups[measured], default=0))
        self._spare = seconds_left
        if space.confirm and len(leaders):
            finalists = leaders[: space.confirm.finalists]
            repeat = np.mean(setups[finalists] + self._full * scores.epoch_seconds[finalists])
            waves = -(-repeats_to_expect(record) // workers)
            # However long confirmation takes, it would be pointless without a search before it.
            self._spare -= min(waves * float(repeat), (space.budget.hours or 0) * 3600 / 2)
        owed = [self._seconds(int(row), self._full) for row in leaders]
        self._leaders_need = max([*owed, sum(owed) / workers])

    def fits(self, row: int | None, target: int) -> bool:
        """Whether a trial, or a new one for None, can reach `target` in time."""
        return self._seconds(row, target) < self._spare

    def delays_leaders(self, row: int | None, target: int) -> bool:
        """Whether the leaders could no longer reach full length after this leg."""
        return self._seconds(row, target) + self._leaders_need >= self._spare

    def _seconds(self, row: int | None, target: int) -> float:
        if row is None or not self._scores.epochs[row]:
            return self._setup + target * self._epoch
        epochs = target - self._scores.epochs[row]
        return self._reload + float(epochs * self._scores.epoch_seconds[row]) if epochs > 0 else 0


def _shares_all_stages(space: Space) -> bool:
    """Whether the pipeline caches stages, and the space searches nothing that shapes one."""
    keys = [key for stage in space.capabilities.stage_params for key in stage]
    searched = [node.name for node, _ in dimensions(space.tree)]
    return bool(keys) and not any(
        VARIANT in name or name.startswith(key) or key.startswith(name)
        for name in searched
        for key in keys
    )
