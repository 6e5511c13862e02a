"""The items that MLflow has refused during one command, although it could be reached."""

from collections import Counter
from collections.abc import Callable

from trocar.tracking.server import explain, is_denied

_TRIES = 2
"""A first failure may be temporary, as when a checkpoint is replaced during its upload."""


class Refusals:
    """Counts each item's failures, and warns once for each kind of item that is given up.

    An item is named as in a message, such as `the checkpoint of trial 3`.
    """

    def __init__(self, warn: Callable[[str], None]) -> None:
        self._warn = warn
        self._failures: Counter[str] = Counter()
        self._kinds_reported: set[str] = set()

    @property
    def has_failures(self) -> bool:
        return bool(self._failures)

    @property
    def has_retries(self) -> bool:
        """Whether anything that failed is due another try."""
        return any(count < _TRIES for count in self._failures.values())

    def is_refused(self, item: str) -> bool:
        return self._failures[item] >= _TRIES

    def add(self, item: str, kind: str, error: Exception) -> None:
        self._failures[item] += 1
        # Another account's experiment refuses every kind, for one reason.
        kind = "denied" if is_denied(error) else kind
        if self.is_refused(item) and kind not in self._kinds_reported:
            self._kinds_reported.add(kind)
            self._warn(
                f"MLflow did not take {item}: {explain(error).rstrip('.')}. The rest is still "
                "sent, and the next command tries again."
            )

    def clear(self, item: str) -> None:
        del self._failures[item]

    def reset(self) -> None:
        """Give everything that has failed so far its tries again."""
        self._failures.clear()
