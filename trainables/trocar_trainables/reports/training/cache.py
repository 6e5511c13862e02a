"""The stages that depend on one data set, and training inside one.

A builder that is killed leaves its last epoch for the next. A stage whose training diverged is
neither used nor trained again.
"""

import io
import json
import math
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

import torch
from safetensors.torch import load_file

from trocar_trainables.pipeline import Context
from trocar_trainables.reports.data.dataset import Dataset
from trocar_trainables.runtime.failures import DivergedError
from trocar_trainables.stages import stage
from trocar_trainables.storage.files import write_atomically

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


def require_finite(folder: Path, stage: str) -> None:
    """Raise `DivergedError` unless all tensors and scores that a stage wrote are finite."""
    tensors = (t for path in folder.glob("*.safetensors") for t in load_file(path).values())
    constants: list[str] = []  # NaN and the infinities
    for path in folder.glob("*.json"):
        json.loads(path.read_bytes(), parse_constant=constants.append)
    if constants or not all(tensor.isfinite().all() for tensor in tensors):
        raise DivergedError(f"the {stage} stage gave values that are not finite")


def build_finite(folder: Path, stage: str, build: Callable[[Path], None]) -> None:
    """Build a stage. If it diverges, leave only a note, at which later builders stop at once."""
    note = folder / "diverged.txt"
    if note.exists():
        raise DivergedError(note.read_text())
    try:
        build(folder)
        require_finite(folder, stage)
    except DivergedError as error:
        for path in folder.iterdir():
            path.unlink()
        write_atomically(note, str(error).encode())
        raise


class Training(Protocol):
    epoch: int
    """The number of epochs that are done."""

    def train_epoch(self) -> float: ...

    def state_dict(self) -> dict[str, Any]: ...

    def load_state_dict(self, state: dict[str, Any]) -> None: ...


def dump_state(state: dict[str, Any]) -> bytes:
    """A training's state as bytes. PyTorch's own file writer would not report a full disk."""
    content = io.BytesIO()
    torch.save(state, content)
    return content.getvalue()


def read_state(path: Path) -> dict[str, Any]:
    return dict(torch.load(path, map_location="cpu", weights_only=True))


def train_or_diverge(training: Training, name: str) -> None:
    """Train one epoch of the network that messages call `name`."""
    if not math.isfinite(loss := training.train_epoch()):
        raise DivergedError(f"the {name}'s loss is {loss} in its epoch {training.epoch}")


def train_resumably(training: Training, name: str, epochs: int, folder: Path) -> None:
    """Train until `epochs` are done. Call `forget_progress` once the result is kept."""
    progress = folder / "progress.pt"
    if progress.exists():
        training.load_state_dict(read_state(progress))
    while training.epoch < epochs:
        train_or_diverge(training, name)
        write_atomically(progress, dump_state(training.state_dict()))


def forget_progress(folder: Path) -> None:
    # The pattern also matches the half-written file of a builder that was killed.
    for path in folder.glob("*progress.pt*"):
        path.unlink()
