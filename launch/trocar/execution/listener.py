"""How a running sweep reports its progress, without knowing how that is shown."""

from typing import Protocol

from trocar.store.trial import Trial


class Listener(Protocol):
    def tell(self, message: str) -> None:
        """A message for the user."""

    def log(self, message: str, error: BaseException | None = None) -> None:
        """A detail for the driver's log only, with the traceback of `error`."""

    def epoch(self, trial: Trial) -> None:
        """A trial's latest epoch has been recorded."""

    def refresh(self, seconds: float, workers: int) -> None:
        """Called many times a second, with the sweep's running time and the legs in training."""
