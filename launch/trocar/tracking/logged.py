"""What a script has left in its trial's folder: its `{output}`, and what it logged to MLflow.

The latter is an MLflow file store. MLflow's own reader needs an environment variable, takes paths
from before the home moved, and stops at the first file that a killed script left half written.
"""

import math
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import yaml

from trocar.storage.sweep import SweepStore
from trocar.store.trial import Trial
from trocar.tracking.artifacts import files_in
from trocar_trainables.adapters.script import LOGGED, OUTPUT
from trocar_trainables.storage.objects import Objects

_READY = 2
"""The status of a model whose files are all there."""


@dataclass(frozen=True)
class Logged:
    """The script's runs, such as one for each leg or nested ones, read as if they were one."""

    workplace: Objects

    @staticmethod
    def of(store: SweepStore, trial: Trial) -> "Logged":
        return Logged(store.trial(trial.number).below(trial.workplace).for_reading())

    @cached_property
    def _store(self) -> Path:
        return self.workplace.fetch(f"{LOGGED}/")

    @cached_property
    def runs(self) -> list[Path]:
        """Their folders, oldest first."""
        return self._oldest_first("*/*/params", "start_time")

    def texts(self, kind: str) -> list[tuple[str, str]]:
        """The `params` or the `tags` of each run in turn."""
        return [(name, file.read_text("utf-8", "replace")) for name, file in self._files(kind)]

    def metrics(self) -> dict[str, list[tuple[float, int, int]]]:
        """Each metric's points: the value, the time in milliseconds, and the step."""
        curves: dict[str, dict[object, tuple[float, int, int]]] = {}
        for name, file in self._files("metrics"):
            curve = curves.setdefault(name, {})
            # A line without its end was cut off.
            for line in file.read_bytes().split(b"\n")[:-1]:
                with suppress(ValueError):
                    time, value, step = line.split()[:3]
                    # A script that resumes logs some steps again. Without steps, all are 0.
                    identity = value, int(step) or time
                    curve.setdefault(identity, (float(value), int(time), int(step)))
        return {name: list(curve.values()) for name, curve in curves.items()}

    def models(self) -> dict[str, list[Path]]:
        """The folders of its models by name, oldest first."""
        found: dict[str, list[Path]] = {}
        # MLflow 2 keeps a model among its run's artifacts.
        for name, file in self._files("artifacts"):
            if file.name == "MLmodel":
                found.setdefault(str(Path(name).parent), []).append(file.parent)
        for folder in self._oldest_first("*/models/m-*/artifacts", "creation_timestamp"):
            facts = _facts(folder)
            if facts.get("status") == _READY and (folder / "artifacts/MLmodel").exists():
                found.setdefault(facts["name"], []).append(folder / "artifacts")
        return found

    def artifacts(self) -> dict[str, Path]:
        """The latest file of each path, and under each model's name its latest."""
        return dict(self._files("artifacts")) | {
            Path(model, name).as_posix(): file
            for model, folders in self.models().items()
            for name, file in _inside(folders[-1]).items()
        }

    def output(self) -> dict[str, Path]:
        return _inside(self.workplace.fetch(f"{OUTPUT}/"))

    def _files(self, kind: str) -> Iterator[tuple[str, Path]]:
        return (item for run in self.runs for item in _inside(run / kind).items())

    def _oldest_first(self, pattern: str, time: str) -> list[Path]:
        found = sorted(each.parent for each in self._store.glob(pattern))
        return sorted(found, key=lambda folder: _facts(folder).get(time) or math.inf)


def _facts(folder: Path) -> dict[str, Any]:
    """What a run or a model says of itself, if that can be read."""
    with suppress(FileNotFoundError, yaml.YAMLError):
        if isinstance(facts := yaml.safe_load((folder / "meta.yaml").read_bytes()), dict):
            return facts
    return {}


def _inside(folder: Path) -> dict[str, Path]:
    """A folder's files, without any that a link leads out to."""
    real = folder.parent.resolve() / folder.name
    files = {} if folder.is_symlink() else files_in(folder)
    return {name: file for name, file in files.items() if file.resolve().is_relative_to(real)}
