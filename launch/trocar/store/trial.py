"""A trial: the training of one configuration with one seed, as the record holds it."""

from dataclasses import dataclass, field
from typing import Any, Literal

from trocar_spaces.tree import Choices
from trocar_trainables.hashing import digest
from trocar_trainables.pipeline import Fold
from trocar_trainables.runtime.checkpoints import Epoch
from trocar_trainables.runtime.failures import Failure
from trocar_trainables.runtime.goal import Goal, Metrics


@dataclass(eq=False)
class Trial:
    number: int
    choices: Choices
    """The searched values, by dotted name, in the terms of the sweep's present space."""
    params: dict[str, Any]
    """The fixed and searched values, nested as the pipeline takes them."""
    seed: int
    confirms: int | None = None
    """The number of the finalist that this trial repeats, with a fresh seed or on a fold."""
    target: int = 0
    """The epoch up to which it has been promoted."""
    history: list[Epoch] = field(default_factory=list)
    clock: list[float] = field(default_factory=list)
    """The sweep's running time, in seconds, at the end of each epoch."""
    revision: int = 0
    """How often recorded epochs were replaced, after the loss of their checkpoint."""
    setup_seconds: float = 0
    """The longest that constructing its pipeline took, stages included."""
    gpu_memory: float = 0
    """Its peak, as a share of the GPU."""
    failure: Failure | None = None
    resolved: dict[str, Any] | None = None
    """`params` with every default filled in, once it has been sent to train."""
    environments: list[int] = field(default_factory=list)
    """The environments that it was trained in, as indices into `Header.environments`."""
    fold: Fold | None = None
    ended: Literal["completed", "stopped"] | None = None
    """Set once a script has come to its own end, or the trial has been stopped for good."""
    checkpoints: dict[int, str] = field(default_factory=dict)
    """The names of those that count, by epoch."""
    legs: int = 0
    """How many a script has begun."""
    is_busy: bool = False
    """Whether a script's last leg has not been seen to end."""
    workplace: str = ""
    """See `Leg.workplace`."""

    @property
    def epochs(self) -> int:
        return len(self.history)

    @property
    def identity(self) -> str:
        return digest([self.params, self.seed, *filter(None, [self.fold])])

    @property
    def setting(self) -> tuple[int, tuple[str, ...]]:
        """Its seed and its fold's videos. Two configurations' scores are paired by this."""
        return self.seed, tuple(self.fold["val"]) if self.fold else ()

    @property
    def scored(self) -> bool:
        """Whether it has a value, and so could win."""
        return bool(self.history) and not self.failure

    @property
    def seconds(self) -> float:
        return sum(epoch.seconds for epoch in self.history)

    @property
    def total_seconds(self) -> float:
        """What it cost: its epochs, and building its stages."""
        return self.seconds + self.setup_seconds

    def best_epoch(self, goal: Goal, within: int | None = None) -> int:
        return goal.best_epoch([epoch.metrics for epoch in self.history[:within]])

    def scoring_epoch(self, goal: Goal, within: int | None = None) -> int:
        return goal.scoring_epoch([epoch.metrics for epoch in self.history[:within]])

    def best_metrics(self, goal: Goal, within: int | None = None) -> Metrics:
        """The metrics of its best epoch, or of the best of the first `within`."""
        return max((epoch.metrics for epoch in self.history[:within]), key=goal.epoch_merit)

    def broken(self, goal: Goal, within: int | None = None) -> list[str]:
        """The constraints that it breaks, and which keep it from winning."""
        return goal.broken(self.best_metrics(goal, within)) if self.scored else []

    def value(self, goal: Goal) -> float:
        return self.best_metrics(goal)[goal.objective]
