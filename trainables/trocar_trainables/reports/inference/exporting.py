"""Writing a trained chain as an export, and loading an export of any format."""

import base64
import copy
import io
import json
import logging
import shutil
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor

from trocar_trainables.errors import InputError
from trocar_trainables.exports import ModelInfo, load_predictor
from trocar_trainables.pipeline import Row
from trocar_trainables.reports.data.dataset import list_digests
from trocar_trainables.reports.data.instruments import TISSUES
from trocar_trainables.reports.data.precomputed import read_features
from trocar_trainables.reports.inference.neighbours import FRAME_BY_FRAME, Pace, Persistence
from trocar_trainables.reports.metrics.calibration import Calibration
from trocar_trainables.reports.portable import predictor
from trocar_trainables.reports.training.boxes import ENCODER_FILE, save_weights
from trocar_trainables.reports.training.captioner import CaptionTraining, feature_width
from trocar_trainables.reports.training.chain import Chain, captioner_sizes

_FILE = "report.json"

_log = logging.getLogger("trocar")


def write_export(
    directory: Path, chain: Chain, training: CaptionTraining, calibration: Calibration | None
) -> None:
    params, dataset = chain.params, chain.dataset
    # The probe is checked on a CPU, and a GPU's convolutions round their inputs to TF32.
    captioner = copy.deepcopy(training.generator.captioner).cpu()
    generator = replace(training.generator, captioner=captioner)
    width = feature_width(training.state_dict())
    directory.mkdir(parents=True, exist_ok=True)
    for module in Path(predictor.__file__).parent.glob("[!_]*.py"):
        shutil.copyfile(module, directory / module.name)
    save_weights(generator.captioner, directory / "captioner.safetensors")
    encoder, recipe = chain.features.encoder()
    example: Row = {"features": str([[1.0] * width])}
    if encoder:
        save_weights(encoder.cpu(), directory / ENCODER_FILE)
        example = {"image": _drawn_image()}
        if not params.reads_patches:
            example["boxes"] = "[[0, 0, 47, 31], [8, 8, 23, 23]]"
    recipe |= {
        "architecture": params.captioner.architecture,
        "sizes": asdict(captioner_sizes(params, dataset, width)),
        "vocabulary": asdict(generator.vocabulary),
        "generator": {
            name: getattr(generator, name) for name in ("max_regions", "beam_size", "max_length")
        },
    }
    (directory / "networks.json").write_text(json.dumps(recipe, indent=1))
    instruments = sorted(dataset.listed_instruments or set(dataset.classes) - TISSUES)
    pace = Pace.of(dataset.select("train"))
    ReportSettings(instruments, pace, chain.persistence, calibration).write(directory)
    ModelInfo(
        classes=dataset.classes or instruments,
        trained_frames=list_digests(dataset.select("train")),
        requirements=["numpy", "pillow", "safetensors", "timm", "torch"],
        example=[example],
        probe=predictor.probe(encoder, generator, params.extractor.crop_size, width),
    ).write(directory)


def _drawn_image() -> str:
    file = io.BytesIO()
    Image.radial_gradient("L").resize((48, 32)).save(file, "PNG")
    return base64.b64encode(file.getvalue()).decode()


@dataclass(frozen=True)
class ReportSettings:
    """What turns an export's captions into a report."""

    instruments: Sequence[str]
    pace: Pace = field(default_factory=Pace)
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
        pace = Pace(**saved["pace"]) if "pace" in saved else Pace(fps=saved["fps"])
        return ReportSettings(saved["instruments"], pace, persistence, calibration)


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
        self._has_dropped = False

    def boxed_regions(self, frame: NDArray[np.uint8], boxes: Sequence[Sequence[float]]) -> Tensor:
        self._warn_of_dropping(len(boxes))
        regions: Tensor = self.predictor.embed(frame, boxes)
        return regions

    def precomputed_regions(self, path: Path) -> Tensor:
        features, width = read_features(path), self.predictor.sizes.features
        if features.shape[1] != width:
            raise InputError(
                f"{path}: {features.shape[1]} features for each region, where the model takes "
                f"{width}. Use the extractor whose features it was trained on."
            )
        self._warn_of_dropping(len(features))
        return Tensor(features).to(self.predictor.device)

    def _warn_of_dropping(self, regions: int) -> None:
        kept = self.generator.max_regions
        if kept and regions > kept and not self._has_dropped:
            self._has_dropped = True
            _log.warning(
                f"A frame has {regions} regions, and this model was trained to read only the first "
                f"{kept}. A new sweep without params.captioner.max_regions reads them all."
            )
