"""The stages that depend on one data set."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from trocar_trainables.pipeline import Context
from trocar_trainables.reports.data.dataset import Dataset
from trocar_trainables.reports.stages.divergence import build_finite, require_finite
from trocar_trainables.stages import stage

_FORMAT = 1


@dataclass(frozen=True)
class DataCache:
    context: Context
    dataset: Dataset

    def stage(self, name: str, key: Any, build: Callable[[Path], None]) -> Path:
        """A stage that depends on this data and on `key`. Raises `DivergedError` if it diverged."""
        folder = stage(
            self.context.cache,
            f"reports-{name}",
            [_FORMAT, self.dataset.fingerprint, key],
            lambda draft: build_finite(draft, name, build),
            self.context.heartbeat,
        )
        # A cache that trocar 0.1.0 filled may hold a diverged stage.
        require_finite(folder, name)
        return folder
