"""An export is a folder that holds a trained model and the code that runs it.

Its `predictor.py` defines `Predictor`. That file may import its siblings relatively, and the
libraries in `ModelInfo.requirements`, but never trocar. So a registered model loads where trocar is
not installed, and is not affected by later versions of it.
"""

import importlib
import json
import sys
import types
from pathlib import Path
from typing import Any

from trocar_trainables.errors import InputError
from trocar_trainables.hashing import digest
from trocar_trainables.pipeline import Row
from trocar_trainables.settings import Settings

FORMAT = 3

CPU_TOLERANCE = (0.002, 0.0005)
"""How far an export's score may be from its trial's, relative and absolute.

Rounding differs by batch size and processor, which can flip near ties.
"""
GPU_TOLERANCE = (0.03, 0.002)
"""Larger, since a GPU validates in 16 bits and an export runs in 32."""


class ModelInfo(Settings):
    """The export's `model.json`."""

    format: int = FORMAT
    classes: list[str]
    """Models are compared only if these agree."""
    trained_videos: list[str] = []
    """By name. Whoever has the model can read them, so prefer `trained_frames`."""
    trained_frames: list[str] = []
    """A digest of each training frame. Leave out blank frames, which videos share.

    Those from `common.recognition.frame_digest` also match a frame that was resized or compressed.
    """
    requirements: list[str]
    """Names of the distributions that `predictor.py` imports."""
    example: list[Row]
    """Rows for `Predictor.predict`. They are shown in MLflow, so they hold no patient data."""
    probe: list[float]
    """What `Predictor.probe` must return, computed by the networks that were exported."""

    def write(self, export: Path) -> None:
        (export / "model.json").write_text(self.model_dump_json(), encoding="utf-8")

    @staticmethod
    def read(export: Path) -> "ModelInfo":
        saved = json.loads((export / "model.json").read_bytes())
        if saved["format"] > FORMAT:
            raise InputError("this model was exported by a newer trocar. Upgrade to open it.")
        return ModelInfo.model_validate(saved)


def load_predictor(export: Path) -> Any:
    """Import an export's code under a name of its own, and construct its `Predictor`."""
    package = types.ModuleType(f"trocar_export_{digest(str(export.resolve()))}")
    package.__path__ = [str(export)]
    sys.modules[package.__name__] = package
    return importlib.import_module(f"{package.__name__}.predictor").Predictor(export)
