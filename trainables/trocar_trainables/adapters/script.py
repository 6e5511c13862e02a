"""A command or a function: code that runs its own loop over epochs."""

import functools
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

from pydantic import BaseModel

from trocar_trainables.pipeline import Pipeline
from trocar_trainables.storage.objects import Objects
from trocar_trainables.wording import some

SUPPLIED = ("epochs", "seed", "checkpoint", "output")
"""What a script can ask for besides its parameters."""
OUTPUT, LOGGED = "output", "mlflow"
"""The folders, among a trial's files, for `{output}` and for what the script logs to MLflow."""


@dataclass(frozen=True)
class Workplace:
    """What a script's pipeline gets from its leg, besides its context."""

    trial: Objects
    key: str
    """Of its own folder among the trial's files. A lost leg may go on writing to a former one."""
    sweep: Objects
    """For what the sweep's trials share."""
    timeout: float
    """The seconds that it may go without an epoch."""


@dataclass(frozen=True, eq=False)
class Script(ABC):
    """All that a worker needs to run a script, found out by the driver."""

    title: ClassVar[str]
    """What messages call it."""
    reads_logs: ClassVar[bool]
    """Whether what it logs to MLflow or TensorBoard can be the sweep's metrics."""

    folder: Path
    """Where it runs."""
    metrics: Mapping[str, str]
    """Each "max" or "min"."""
    patterns: Mapping[str, str]
    """For the metrics that are read from its output."""
    uses: frozenset[str]
    """Those of `SUPPLIED` that it asks for."""

    @property
    def can_pause(self) -> bool:
        return "checkpoint" in self.uses

    def ends_by_itself(self, epochs: int) -> bool:
        """Whether it is left running after this many, its full length."""
        return "epochs" in self.uses

    def fetch(self) -> None:  # noqa: B027
        """Bring to this node what it needs from the home."""

    def libraries(self) -> list[str]:
        """What to import once for all of its trials."""
        return [type(self).__module__, "trocar_trainables.adapters.pipeline"]

    def notes(self, params: dict[str, Any], epochs: int) -> list[str]:
        """What `trocar check` says of it, given a configuration."""
        how = f"{self.title} takes no `checkpoint`, so it is stopped early or left running."
        edits = f"edits are noticed in {some(self.files(), 20) or 'no file'}."
        return [edits] if self.can_pause else [how, edits]

    @abstractmethod
    def params_model(self) -> type[BaseModel]: ...

    @abstractmethod
    def files(self) -> dict[str, Path]:
        """Its code, by names that stay the same when its folder moves."""

    @abstractmethod
    def run(self, params: dict[str, Any], supplied: dict[str, Any], scratch: Path) -> None:
        """Become the script. This process is the script's own, and so is the folder `scratch`."""


@functools.lru_cache(16)
def as_pipeline(script: Script) -> type[Pipeline]:
    """The pipeline's class for a script."""
    from trocar_trainables.adapters.pipeline import ScriptPipeline  # Only scripts need psutil.

    members = {"script": script, "Params": script.params_model(), "metrics": script.metrics}
    return type("Script", (ScriptPipeline,), members)
