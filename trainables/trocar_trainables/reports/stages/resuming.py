"""Training inside a cached stage, so that the next builder carries on from the last epoch."""

import io
import math
from pathlib import Path
from typing import Any, Protocol

import torch

from trocar_trainables.runtime.failures import DivergedError
from trocar_trainables.storage.files import write_atomically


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
