"""A frozen backbone as a stage, which all trials with the same backbone and weights share."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Any

from safetensors.torch import load_file, save

from trocar_trainables.errors import InputError
from trocar_trainables.hashing import digest, hash_file, hash_files
from trocar_trainables.pipeline import Context
from trocar_trainables.segmentation.models.assembly import (
    build_backbone,
    load_backbone,
    normalization_of,
    preferred_stride,
)
from trocar_trainables.segmentation.models.backbones import Backbone, Layout
from trocar_trainables.segmentation.params import SegmentationParams
from trocar_trainables.stages import stage
from trocar_trainables.storage.files import link_files
from trocar_trainables.training.seeds import seed_everything

_WEIGHTS, _FACTS = "weights.safetensors", "backbone.json"


class FrozenBackbone:
    """A folder with a backbone's weights. The network itself is built only on request."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        facts = json.loads((folder / _FACTS).read_bytes())
        self.layout = Layout(**facts["layout"])
        self.identity = digest(facts)
        """Equal for backbones that give equal features."""

    @staticmethod
    def shared(
        params: SegmentationParams, size: tuple[int, int], context: Context
    ) -> "FrozenBackbone":
        def build(folder: Path) -> None:
            seed_everything(0, "frozen backbone")  # With `weights: none`, they stay random.
            backbone = build_backbone(params, size)
            load_backbone(backbone, params)
            state = {name: each.contiguous() for name, each in backbone.state_dict().items()}
            (folder / _WEIGHTS).write_bytes(save(state))
            facts = {"layout": asdict(backbone.layout), "weights": hash_file(folder / _WEIGHTS)}
            (folder / _FACTS).write_text(json.dumps(facts))

        key = backbone_key(params, size)
        if isinstance(params.weights, Path):
            key["weights"] = hash_files(_files(params.weights), context.cache)
        return FrozenBackbone(stage(context.cache, "backbone", key, build, context.heartbeat))

    @staticmethod
    def restored(kept: Path, context: Context) -> "FrozenBackbone":
        """From a checkpoint. The cache links to its files, since checkpoints do not last."""
        key = ["restored", FrozenBackbone(kept).identity]
        return FrozenBackbone(
            stage(context.cache, "backbone", key, lambda new: link_files(kept, new))
        )

    def keep(self, folder: Path) -> None:
        """Put the weights into a checkpoint, which then needs neither the cache nor a download."""
        link_files(self._folder, folder)

    def build(self) -> Backbone:
        backbone = Backbone(self.layout.name, self.layout.options, self.layout.multiple)
        backbone.load_state_dict(load_file(self._folder / _WEIGHTS))
        return backbone.eval().requires_grad_(False)


def backbone_key(params: SegmentationParams, size: tuple[int, int]) -> dict[str, Any]:
    """Everything that shapes a frozen backbone's features."""
    key = params.model_dump(mode="json", include={"backbone", "weights", "output_stride", "pad_to"})
    normalization = normalization_of(params)
    return key | {
        "normalization": normalization and normalization.model_dump(),
        "format": 1,
        "size": size,
        "neck": bool(params.neck),
        "stride": preferred_stride(params),
    }


def _files(weights: Path) -> list[Path]:
    if not weights.exists():
        raise InputError(f"{weights}: no such file. Set `weights` to imagenet, none or a file.")
    found = sorted(weights.rglob("*")) if weights.is_dir() else [weights]
    return [path for path in found if path.is_file() and path.suffix != ".pyc"]
