"""What MLflow, while it answered, has refused during one command."""

from collections import Counter
from collections.abc import Callable

from trocar.tracking.server import explain

_TRIES = 2
"""The first failure may be a passing one, such as a checkpoint that was superseded meanwhile."""


class Refusals:
    """Items are named as they are in a message, such as `the checkpoint of trial 3`."""

    def __init__(self, tell: Callable[[str], None]) -> None:
        self._tell = tell
        self._failures: Counter[str] = Counter()
        self._kinds_told: set[str] = set()

    @property
    def outstanding(self) -> bool:
        return bool(self._failures)

    @property
    def undecided(self) -> bool:
        """Whether anything that failed is due another try."""
        return any(count < _TRIES for count in self._failures.values())

    def is_refused(self, item: str) -> bool:
        return self._failures[item] >= _TRIES

    def add(self, item: str, kind: str, error: Exception) -> None:
        self._failures[item] += 1
        if self.is_refused(item) and kind not in self._kinds_told:
            self._kinds_told.add(kind)
            self._tell(
                f"MLflow did not take {item}: {explain(error).rstrip('.')}. The rest is still "
                "sent, and the next command tries again."
            )

    def clear(self, item: str) -> None:
        del self._failures[item]

    def reconsider(self) -> None:
        """Give everything that has failed so far its tries again."""
        self._failures.clear()
