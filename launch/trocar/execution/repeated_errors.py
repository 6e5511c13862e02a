"""Noticing that the same error keeps coming, before it spends the budget."""

from collections.abc import Collection

from trocar.errors import RunError
from trocar.store.record import Record
from trocar.store.trial import Trial
from trocar_trainables.runtime.failures import Failure


class RepeatedErrors:
    """Trials that failed alike, with no trial getting as far in between."""

    def __init__(self, record: Record, retried: Collection[int]) -> None:
        """Trials that are `retried` do not count again, or one bad corner would stop every run."""
        self._record = record
        self._retried = retried
        self._trials: list[Trial] = []
        self._failure = Failure("error", "")

    def saw_failure(self, trial: Trial, failure: Failure) -> None:
        if failure.signature != self._failure.signature:
            self._trials = []
        self._failure = failure
        self._trials.append(trial)

    def saw_epoch(self, number: int) -> None:
        if self._trials and number > self._furthest():
            self._trials = []

    def is_alarming(self) -> bool:
        count = sum(trial.number not in self._retried for trial in self._trials)
        if count < 4:
            return False
        # Once the pipeline is known to work, more is put down to bad configurations.
        return count >= 8 or all(trial.epochs <= self._furthest() for trial in self._record.trials)

    def error(self) -> RunError:
        return RunError(
            f"{len(self._trials)} trials in a row failed the same way, so the sweep has stopped. "
            "Mend the cause and run the same command: they will be tried again.\n\n"
            + explain(self._failure)
        )

    def _furthest(self) -> int:
        return max(trial.epochs for trial in self._trials)


def explain(failure: Failure) -> str:
    """The cause alone for bad input; for a bug, the end of its traceback."""
    if failure.is_bad_input or not failure.traceback.startswith(("Traceback", "  + Exception")):
        return failure.cause
    return "\n".join(failure.traceback.splitlines()[-12:])
