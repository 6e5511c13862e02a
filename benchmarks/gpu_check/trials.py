"""Training a case as a sweep's worker would, leg by leg."""

import sys
import tempfile
from pathlib import Path

from benchmarks.gpu_check.cases import Case
from benchmarks.gpu_check.table import CheckError
from trocar_trainables.runtime.checkpoints import Checkpoints
from trocar_trainables.runtime.failures import Failure
from trocar_trainables.runtime.goal import Goal
from trocar_trainables.runtime.leg import Leg, Progress
from trocar_trainables.runtime.recipe import Recipe
from trocar_trainables.storage.folder import Folder


class Trial:
    """A new trial of a case. All trials share their cached stages."""

    def __init__(self, case: Case, scratch: Path, seed: int = 0) -> None:
        self.folder = Path(tempfile.mkdtemp(dir=scratch))
        goal = Goal({name: "min" if "loss" in name else "max" for name in case.objectives})
        self.recipe = Recipe(
            case.pipeline,
            case.params,
            case.data,
            seed,
            50,
            goal,
            scratch.parent / "cache",
            [],
            fold=case.fold,
        )
        self._checkpoints = Checkpoints(Folder(self.folder), "gpu-check", goal)
        self.history: list[dict[str, float]] = []
        self.gpu_memory = 0.0

    def attempt(self, until: int, device: str = "cuda") -> Failure | None:
        reports: list[Progress] = []
        Leg(self.recipe, self._checkpoints.salvaged(), until).run(device, reports.append)
        self.history = [epoch.metrics for each in reports for epoch in each.epochs.values()]
        self.gpu_memory = max(each.gpu_memory for each in reports)
        return reports[-1].failure

    def train(self, until: int, device: str = "cuda") -> dict[str, float]:
        """Carry on from the last checkpoint, and return the last epoch's metrics."""
        if failure := self.attempt(until, device):
            sys.stderr.write(failure.traceback)
            raise CheckError(failure.cause)
        return self.history[-1]

    def export(self) -> Path:
        state = self._checkpoints.salvaged().at(len(self.history)).state
        (folder := self.folder / "export").mkdir()
        self.recipe.build("cuda", checkpoint=state).export(folder)
        return folder

    def score(self, export: Path, device: str) -> float:
        """An export's objective on this trial's validation frames."""
        found = self.recipe.pipeline_class().evaluate(export, self.recipe.context(device), "val")
        return found.metrics[self.recipe.goal.objective]
