"""Training inside a cached stage, so that the next builder carries on from the last epoch."""

import io
import math
from pathlib import Path
from typing import Any, Protocol

import torch

from trocar_trainables.files import write_atomically


class Training(Protocol):
    epoch: int
    """How many are done."""

    def train_epoch(self) -> float: ...

    def state_dict(self) -> dict[str, Any]: ...

    def load_state_dict(self, state: dict[str, Any]) -> None: ...


def save_state(training: Training, path: Path) -> None:
    content = io.BytesIO()
    torch.save(training.state_dict(), content)
    write_atomically(path, content.getvalue())


def load_state(training: Training, path: Path) -> None:
    training.load_state_dict(torch.load(path, map_location="cpu", weights_only=True))


def train_resumably(training: Training, epochs: int, folder: Path) -> None:
    """Train until `epochs` are done or the loss is lost. Call `forget_progress` once it is kept."""
    progress = folder / "progress.pt"
    if progress.exists():
        load_state(training, progress)
    while training.epoch < epochs and math.isfinite(training.train_epoch()):
        save_state(training, progress)


def forget_progress(folder: Path) -> None:
    # The pattern takes in the draft of a builder that was killed while it wrote.
    for path in folder.glob("*progress.pt*"):
        path.unlink()
