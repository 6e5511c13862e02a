"""Keeping a stage whose training diverged from being used, and from being trained again."""

import json
from collections.abc import Callable
from pathlib import Path

from safetensors.torch import load_file

from trocar_trainables.runtime.failures import DivergedError
from trocar_trainables.storage.files import write_atomically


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
