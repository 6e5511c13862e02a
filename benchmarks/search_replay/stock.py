"""The baselines: Optuna's samplers at their defaults, and ASHA in its two forms."""

import math
from collections.abc import Iterable, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
import optuna
from optuna._gp.search_space import SearchSpace
from optuna.distributions import (
    BaseDistribution,
    CategoricalDistribution,
    FloatDistribution,
    IntDistribution,
)
from optuna.trial import TrialState

from trocar_spaces.tree import Choices

from .tasks import FULL_LENGTH, Task

_GRACE, _FACTOR = 1, 4


class Asha:
    """`ray.tune.schedulers.ASHAScheduler`: stop what is below the best quarter at a milestone."""

    def __init__(self, length: int = FULL_LENGTH) -> None:
        milestones = int(math.log(length / _GRACE, _FACTOR) + 1)
        self._scores: dict[int, list[float]] = {_GRACE * _FACTOR**k: [] for k in range(milestones)}

    def goes_on(self, epoch: int, score: float) -> bool:
        seen = self._scores.get(epoch)
        if seen is None or math.isnan(score):
            return True
        stopped = bool(seen) and score < np.percentile(seen, 100 - 100 / _FACTOR)
        seen.append(score)
        return not stopped


class RandomSearch:
    def __init__(self, task: Task, seed: int, stopping: bool) -> None:
        self._rows: list[int] = np.random.default_rng(seed).permutation(len(task.rows)).tolist()
        self._asha = Asha(task.length) if stopping else None

    def assign(self) -> int | None:
        return self._rows.pop() if self._rows else None

    def report(self, row: int, epoch: int, score: float, last: bool) -> bool:
        return not self._asha or self._asha.goes_on(epoch, score)


class PauseAndPromote:
    """ASHA as in Li et al. (2020): a trial pauses at each rung, and the best third go on later.

    `rows` gives the new trials. A rung ranks by the best score so far, and the last step, which
    is shorter, promotes 27 in 50.
    """

    def __init__(self, rows: Iterable[int], length: int = FULL_LENGTH) -> None:
        self._rungs = [*(rung for rung in (1, 3, 9, 27) if rung < length), length]
        self._rows = iter(rows)
        self._best: dict[int, float] = {}
        self._scores: dict[int, dict[int, float]] = {rung: {} for rung in self._rungs}
        self._paused: dict[int, int] = {}

    def assign(self) -> int | None:
        for rung, above in reversed(list(pairwise(self._rungs))):
            scores = self._scores[rung]
            for row in sorted(scores, key=lambda row: -scores[row])[: len(scores) * rung // above]:
                if self._paused.get(row) == rung:
                    del self._paused[row]
                    return row
        return next(self._rows, None)

    def report(self, row: int, epoch: int, score: float, last: bool) -> bool:
        self._best[row] = np.fmax(self._best.get(row, -math.inf), score)
        if epoch not in self._scores:
            return True
        self._scores[epoch][row] = self._best[row]
        if not last:
            self._paused[row] = epoch
        return False


class Optuna:
    """As `OptunaSearch` with `ASHAScheduler`: the sampler is told each trial's last value.

    It knows ordered numbers by their index, and so knows of their order, as trocar does. The rows
    nearest to the `first` configurations are tried before it is asked.
    """

    def __init__(
        self, task: Task, seed: int, kind: "type[Tpe | Gp]", first: Sequence[Choices] = ()
    ) -> None:
        self._task, self._first, self._asha = task, list(first), Asha(task.length)
        self.distributions: dict[str, BaseDistribution] = {}
        self.table: list[dict[str, Any]] = [dict(row) for row in task.rows]
        for name, given in task.params.items():
            options = given.get("choice")
            if not options:
                ((kind_of_range, bounds),) = given.items()
                is_log = kind_of_range == "loguniform"
                self.distributions[name] = FloatDistribution(*bounds, log=is_log)
            elif isinstance(options[0], str) or len(options) <= 2:
                self.distributions[name] = CategoricalDistribution(options)
            else:
                self.distributions[name] = IntDistribution(0, len(options) - 1)
                for row in self.table:
                    row[name] = options.index(row[name])
        self.unused: list[int] = np.random.default_rng(seed).permutation(len(task.rows)).tolist()
        self.used: list[int] = []
        self.best_unused = 0
        self._sampler = kind(self, seed)
        self._study = optuna.create_study(sampler=self._sampler, direction="maximize")

    def assign(self) -> int | None:
        if not self.unused:
            return None
        # While the sampler starts up it computes no acquisition, and this random row stands.
        self.best_unused = 0
        storage = self._study._storage
        asked = storage.create_new_trial(self._study._study_id)
        if self._first:
            self.best_unused = int(self._task.distances(self._first.pop(0))[self.unused].argmin())
        else:
            self._study._thread_local.cached_all_trials = None
            self._sampler.sample_relative(self._study, storage.get_trial(asked), self.distributions)
        row = self.unused.pop(self.best_unused)
        self.used.append(row)
        # Setting them at once is several times faster than suggesting them one by one.
        storage.get_trial(asked).params = self.table[row]
        storage.get_trial(asked).distributions = self.distributions
        return row

    def report(self, row: int, epoch: int, score: float, last: bool) -> bool:
        if self._asha.goes_on(epoch, score) and not last:
            return True
        state = TrialState.FAIL if math.isnan(score) else TrialState.COMPLETE
        values = None if math.isnan(score) else [score]
        self._study._storage.set_trial_state_values(self.used.index(row), state, values)
        return False


class Tpe(optuna.samplers.TPESampler):
    """Rates every unused row by l(x) / g(x), where it would rate its own 24 draws."""

    def __init__(self, search: Optuna, seed: int) -> None:
        super().__init__(seed=seed, n_ei_candidates=1)
        self._search = search
        self._columns = {
            name: np.array([distribution.to_internal_repr(row[name]) for row in search.table])
            for name, distribution in search.distributions.items()
        }

    def _get_internal_repr(self, trials: Any, search_space: Any, study: Any) -> Any:
        return self._rows([self._search.used[trial.number] for trial in trials])

    def _compute_acquisition_func(self, samples: Any, mpe_below: Any, mpe_above: Any) -> Any:
        unused = self._rows(self._search.unused)
        worth = super()._compute_acquisition_func(unused, mpe_below, mpe_above)
        self._search.best_unused = int(worth.argmax())
        return np.zeros(1)

    def _rows(self, rows: list[int]) -> dict[str, Any]:
        indices = np.array(rows, dtype=int)
        return {name: column[indices] for name, column in self._columns.items()}


class Gp(optuna.samplers.GPSampler):
    """Rates every unused row by its acquisition function, where it would search the space."""

    def __init__(self, search: Optuna, seed: int) -> None:
        super().__init__(seed=seed)
        self._search = search
        trials = [
            optuna.create_trial(params=row, distributions=search.distributions, value=0)
            for row in search.table
        ]
        self._points = SearchSpace(search.distributions).get_normalized_params(trials)

    def _optimize_acqf(self, acqf: Any, best_params: Any) -> Any:
        unused = self._points[self._search.unused]
        self._search.best_unused = int(acqf.eval_acqf_no_grad(unused).argmax())
        return unused[self._search.best_unused]
