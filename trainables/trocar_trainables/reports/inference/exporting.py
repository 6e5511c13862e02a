"""Writing a trained chain as an export."""

import base64
import copy
import io
import json
import shutil
from dataclasses import asdict, replace
from pathlib import Path

from PIL import Image

from trocar_trainables.exports import ModelInfo
from trocar_trainables.pipeline import Row
from trocar_trainables.reports.captioner.training import CaptionTraining, feature_width
from trocar_trainables.reports.data.dataset import list_digests
from trocar_trainables.reports.data.instruments import TISSUES
from trocar_trainables.reports.extractor.building import ENCODER_FILE, save_weights
from trocar_trainables.reports.inference.loading import ReportSettings
from trocar_trainables.reports.portable import predictor
from trocar_trainables.reports.sequences.confidence import Calibration
from trocar_trainables.reports.sequences.neighbours import Pace
from trocar_trainables.reports.stages.chain import Chain, captioner_sizes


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
