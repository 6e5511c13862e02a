"""Writing a trained chain as an export."""

import base64
import io
import json
import shutil
from dataclasses import asdict
from pathlib import Path

from PIL import Image

from trocar_trainables.exports import ModelInfo
from trocar_trainables.pipeline import Row
from trocar_trainables.reports.data.settings import list_digests
from trocar_trainables.reports.extractor.building import ENCODER_FILE, load_encoder, save_weights
from trocar_trainables.reports.portable import predictor
from trocar_trainables.reports.portable.generator import CaptionGenerator
from trocar_trainables.reports.stages.chain import Chain, captioner_sizes


def write_export(directory: Path, chain: Chain, generator: CaptionGenerator) -> None:
    params, dataset = chain.params, chain.dataset
    width = generator.captioner.get_parameter("input.linear.weight").shape[1]
    directory.mkdir(parents=True, exist_ok=True)
    for module in Path(predictor.__file__).parent.glob("[!_]*.py"):
        shutil.copyfile(module, directory / module.name)
    save_weights(generator.captioner, directory / "captioner.safetensors")
    encoder = None
    if not dataset.precomputed:
        encoder = load_encoder(params.extractor, chain.extractor, chain.context.device)
        save_weights(encoder, directory / ENCODER_FILE)
    recipe = {
        "encoder": params.extractor.architecture if encoder else None,
        "crop_size": params.extractor.crop_size,
        "architecture": params.captioner.architecture,
        "sizes": asdict(captioner_sizes(params.captioner, dataset, width)),
        "vocabulary": asdict(generator.vocabulary),
        "generator": {"max_regions": generator.max_regions, **dict(params.decoding)},
    }
    (directory / "networks.json").write_text(json.dumps(recipe, indent=1))
    ModelInfo(
        classes=dataset.classes,
        trained_frames=list_digests(dataset.select("train")),
        requirements=["numpy", "pillow", "safetensors", "timm", "torch"],
        example=[_image_row() if encoder else {"features": str([[1.0] * width])}],
        probe=predictor.probe(encoder, generator, params.extractor.crop_size, width),
    ).write(directory)


def _image_row() -> Row:
    file = io.BytesIO()
    Image.radial_gradient("L").resize((48, 32)).save(file, "PNG")
    image = base64.b64encode(file.getvalue()).decode()
    return {"image": image, "boxes": "[[0, 0, 47, 31], [8, 8, 23, 23]]"}
