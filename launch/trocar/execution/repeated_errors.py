"""Stopping a sweep whose trials all fail alike."""

from collections.abc import Collection

from trocar.errors import RunError
from trocar.store.record import Record
from trocar.store.trial import Trial
from trocar_trainables.runtime.failures import Failure


class RepeatedErrors:
    """Counts the trials that fail with the same error in a row.

    The count starts again when any trial finishes a later epoch than these reached.

    Args:
        record: The sweep's record.
        retried: The trials that had failed in an earlier run. They are not counted again, or a few
            bad configurations would stop every run.
    """

    def __init__(self, record: Record, retried: Collection[int]) -> None:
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

    def should_stop(self) -> bool:
        count = sum(trial.number not in self._retried for trial in self._trials)
        if count < 4:
            return False
        # If other trials have got further, the pipeline works, so more failures are tolerated.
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
    """What to show of a failure: its cause for bad input, or the end of its traceback for a bug."""
    if failure.is_bad_input or not failure.is_exception:
        return failure.cause
    return "\n".join(failure.traceback.splitlines()[-12:])
