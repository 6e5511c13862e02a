"""The stages that depend on one data set, and training inside one.

A builder that is killed leaves its last epoch for the next. A stage whose training diverged is
neither used nor trained again.
"""

import io
import json
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

import torch
from safetensors.torch import load_file, save
from torch import Tensor, nn

from trocar_trainables.backbones.pretrained import Weights
from trocar_trainables.errors import InputError
from trocar_trainables.hashing import hash_files
from trocar_trainables.pipeline import Context
from trocar_trainables.reports.data.dataset import Dataset
from trocar_trainables.runtime.failures import DivergedError
from trocar_trainables.stages import stage
from trocar_trainables.storage.files import write_atomically

ENCODER_FILE = "encoder.safetensors"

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
            lambda draft: _build_finite(draft, name, build),
            self.context.heartbeat,
        )
        # A cache that trocar 0.1.0 filled may hold a diverged stage.
        _require_finite(folder, name)
        return folder

    def weights_key(self, weights: Weights, section: str) -> str | list[str]:
        """What stands for the weights in a stage's key. For a file it is the content."""
        if not isinstance(weights, Path):
            return weights
        if not weights.is_file():
            raise InputError(f"{weights}: no such file. Correct {section}.weights.")
        return hash_files([weights], self.context.cache)


def _require_finite(folder: Path, stage: str) -> None:
    """Raise `DivergedError` unless all tensors and scores that a stage wrote are finite."""
    tensors = (t for path in folder.glob("*.safetensors") for t in load_file(path).values())
    constants: list[str] = []  # NaN and the infinities
    for path in folder.glob("*.json"):
        json.loads(path.read_bytes(), parse_constant=constants.append)
    if constants or not all(tensor.isfinite().all() for tensor in tensors):
        raise DivergedError(f"the {stage} stage gave values that are not finite")


def _build_finite(folder: Path, stage: str, build: Callable[[Path], None]) -> None:
    """Build a stage. If it diverges, leave only a note, at which later builders stop at once."""
    note = folder / "diverged.txt"
    if note.exists():
        raise DivergedError(note.read_text())
    try:
        build(folder)
        # The pattern also matches the half-written file of a builder that was killed.
        for path in folder.glob("*progress.pt*"):
            path.unlink()
        _require_finite(folder, stage)
    except DivergedError as error:
        for path in folder.iterdir():
            path.unlink()
        write_atomically(note, str(error).encode())
        raise


def save_tensors(tensors: Mapping[str, Tensor], path: Path) -> None:
    # On a full disk, safetensors' own writer raises an error without the error number.
    path.write_bytes(save({name: tensor.cpu().contiguous() for name, tensor in tensors.items()}))


def save_weights(network: nn.Module, path: Path) -> None:
    save_tensors(network.state_dict(), path)


def count_bytes(network: nn.Module) -> int:
    return sum(tensor.nbytes for tensor in network.state_dict().values())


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
    """Train until `epochs` are done, in the folder of a `DataCache`'s stage."""
    progress = folder / "progress.pt"
    if progress.exists():
        training.load_state_dict(read_state(progress))
    while training.epoch < epochs:
        train_or_diverge(training, name)
        write_atomically(progress, dump_state(training.state_dict()))
