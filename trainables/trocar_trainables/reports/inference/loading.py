"""Loading an export of any format."""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from torch import Tensor

from trocar_trainables.errors import InputError
from trocar_trainables.exports import ModelInfo, load_predictor
from trocar_trainables.reports.data.instruments import TISSUES
from trocar_trainables.reports.data.precomputed import read_features
from trocar_trainables.reports.sequences.confidence import Calibration
from trocar_trainables.reports.sequences.neighbours import FRAME_BY_FRAME, Persistence

_FILE = "report.json"


@dataclass(frozen=True)
class ReportSettings:
    """What turns an export's captions into a report."""

    instruments: Sequence[str]
    fps: float = 1.0
    persistence: Persistence = FRAME_BY_FRAME
    calibration: Calibration | None = None

    def write(self, export: Path) -> None:
        (export / _FILE).write_text(json.dumps(asdict(self), indent=1))

    @staticmethod
    def read(export: Path) -> "ReportSettings":
        if not (export / _FILE).exists():  # An export of format 1 goes frame by frame.
            return ReportSettings(sorted(set(ModelInfo.read(export).classes) - TISSUES))
        saved = json.loads((export / _FILE).read_bytes())
        calibration = saved["calibration"] and Calibration(**saved["calibration"])
        persistence = Persistence(**saved["persistence"])
        return ReportSettings(saved["instruments"], saved["fps"], persistence, calibration)


class Model:
    """An export on a device. It `reads` one of "boxes", "patches" and "features"."""

    def __init__(self, export: Path, device: str) -> None:
        self.predictor: Any = load_predictor(export)
        if ModelInfo.read(export).format == 1:
            # An export holds the code that it was written with, and that code used another name.
            self.predictor.generator = self.predictor.narrator
        self.predictor.move_to(device)
        self.generator = self.predictor.generator
        self.report = ReportSettings.read(export)
        recipe = json.loads((export / "networks.json").read_bytes())
        self.reads = "boxes" if recipe.get("encoder") else "features"
        if "patch_encoder" in recipe:
            self.reads = "patches"

    def precomputed_regions(self, path: Path) -> Tensor:
        features, width = read_features(path), self.predictor.sizes.features
        if features.shape[1] != width:
            raise InputError(
                f"{path}: {features.shape[1]} features for each region, where the model takes "
                f"{width}. Use the extractor whose features it was trained on."
            )
        return Tensor(features).to(self.predictor.device)
