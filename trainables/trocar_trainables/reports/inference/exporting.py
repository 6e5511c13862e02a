"""Writing a trained chain as an export, and loading an export of any format."""

import base64
import copy
import io
import json
import logging
import shutil
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from pydantic import TypeAdapter
from torch import Tensor

from trocar_trainables.errors import InputError
from trocar_trainables.exports import ModelInfo, load_predictor
from trocar_trainables.media.images import read_upright
from trocar_trainables.pipeline import Row
from trocar_trainables.reports.data.dataset import Frame, by_sequence, list_digests
from trocar_trainables.reports.data.instruments import TISSUES
from trocar_trainables.reports.data.precomputed import read_features
from trocar_trainables.reports.data.timing import usual_gap
from trocar_trainables.reports.metrics.calibration import Calibration
from trocar_trainables.reports.neighbours import Persistence
from trocar_trainables.reports.portable import predictor
from trocar_trainables.reports.portable.generator import CaptionGenerator
from trocar_trainables.reports.training.cache import ENCODER_FILE, save_weights
from trocar_trainables.reports.training.chain import Chain

_FRAME_BY_FRAME = Persistence(seconds=1, captions=2, weight=0)
_FILE = "report.json"

_log = logging.getLogger("trocar")


def write_export(
    directory: Path, chain: Chain, generator: CaptionGenerator, calibration: Calibration | None
) -> None:
    params, dataset = chain.params, chain.dataset
    # The probe is checked on a CPU, and a GPU's convolutions round their inputs to TF32.
    generator = replace(generator, captioner=copy.deepcopy(generator.captioner).cpu())
    sizes = generator.captioner.sizes
    directory.mkdir(parents=True, exist_ok=True)
    for module in Path(predictor.__file__).parent.glob("[!_]*.py"):
        shutil.copyfile(module, directory / module.name)
    save_weights(generator.captioner, directory / "captioner.safetensors")
    encoder, recipe = chain.features.encoder()
    example: Row = {"features": str([[1.0] * sizes.features])}
    if encoder:
        save_weights(encoder.cpu(), directory / ENCODER_FILE)
        example = {"image": _drawn_image()}
        if not params.reads_patches:
            example["boxes"] = "[[0, 0, 47, 31], [8, 8, 23, 23]]"
    recipe |= {
        "architecture": params.captioner.architecture,
        "sizes": asdict(sizes),
        "vocabulary": asdict(generator.vocabulary),
        "generator": {
            name: getattr(generator, name) for name in ("max_regions", "beam_size", "max_length")
        },
    }
    (directory / "networks.json").write_text(json.dumps(recipe, indent=1))
    instruments = sorted(dataset.listed_instruments or set(dataset.classes) - TISSUES)
    pace = Pace.of(dataset.select("train"))
    settings = ReportSettings(instruments, pace, chain.persistence, calibration)
    (directory / _FILE).write_text(json.dumps(asdict(settings), indent=1))
    ModelInfo(
        classes=dataset.classes or instruments,
        trained_frames=list_digests(dataset.select("train")),
        requirements=["numpy", "pillow", "safetensors", "timm", "torch"],
        example=[example],
        probe=predictor.probe(encoder, generator, params.extractor.crop_size),
    ).write(directory)


def _drawn_image() -> str:
    file = io.BytesIO()
    Image.radial_gradient("L").resize((48, 32)).save(file, "PNG")
    return base64.b64encode(file.getvalue()).decode()


@dataclass(frozen=True)
class Pace:
    """The clock of the training frames, in whose units a `Persistence` is learnt."""

    gap: float = 1
    """The usual one between two frames."""
    is_timed: bool = True
    """Whether it counts seconds, and not frames' numbers."""
    fps: float | None = None
    """Only in exports of format 2: what they divide the numbers of untimed frames by."""

    @staticmethod
    def of(frames: Sequence[Frame]) -> "Pace":
        sequences = by_sequence(frames).values()
        gap = median(usual_gap([frames[row].seconds for row in rows]) for rows in sequences)
        return Pace(gap, all(frame.is_timed for frame in frames))

    def convert(self, times: Sequence[float], is_timed: bool) -> Sequence[float]:
        """A sequence's times on this clock. Unless both count seconds, usual gaps are equated."""
        if is_timed and self.is_timed:
            return times
        scale = 1 / self.fps if self.fps else self.gap / (usual_gap(times) or 1)
        return [time * scale for time in times]


@dataclass(frozen=True)
class ReportSettings:
    """What turns an export's captions into a report."""

    instruments: Sequence[str]
    pace: Pace = Pace()
    persistence: Persistence = _FRAME_BY_FRAME
    calibration: Calibration | None = None


def _open_export(export: Path) -> tuple[Any, ReportSettings]:
    """The predictor and the settings, in the present form whatever the export's format."""
    loaded, info = load_predictor(export), ModelInfo.read(export)
    if info.format == 1:
        # An export holds the code that it was written with, and that code used another name.
        loaded.generator = loaded.narrator
        # It has no settings either, and goes frame by frame.
        return loaded, ReportSettings(sorted(set(info.classes) - TISSUES))
    saved = json.loads((export / _FILE).read_bytes())
    if "pace" not in saved:  # Format 2.
        saved["pace"] = {"fps": saved.pop("fps")}
    return loaded, TypeAdapter(ReportSettings).validate_python(saved)


class Model:
    """An export on a device. It `reads` one of "boxes", "patches" and "features"."""

    def __init__(self, export: Path, device: str) -> None:
        self.predictor, self.report = _open_export(export)
        self.predictor.move_to(device)
        self.generator = self.predictor.generator
        recipe = json.loads((export / "networks.json").read_bytes())
        self.reads = "boxes" if recipe.get("encoder") else "features"
        if "patch_encoder" in recipe:
            self.reads = "patches"
        self._has_dropped = False

    def boxed_regions(self, frame: NDArray[np.uint8], boxes: Sequence[Sequence[float]]) -> Tensor:
        self._warn_of_dropping(len(boxes))
        regions: Tensor = self.predictor.embed(frame, boxes)
        return regions

    def unboxed_regions(self, path: Path) -> Tensor:
        """Those of an image's patches, or of a file of precomputed features."""
        if self.reads == "patches":
            regions: Tensor = self.predictor.embed(read_upright(path))
            return regions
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
