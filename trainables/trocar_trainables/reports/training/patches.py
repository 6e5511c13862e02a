"""A frozen backbone's patches for every frame, computed once for all trials, folds and sweeps."""

import functools
import json
import math
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import timm
import torch
from safetensors.torch import load_file
from torch import Tensor

from trocar_trainables.backbones.pretrained import load_weights, with_weights_tag
from trocar_trainables.errors import InputError
from trocar_trainables.hashing import digest, hash_file, hash_files
from trocar_trainables.media.images import read_upright
from trocar_trainables.reports.data.dataset import by_sequence
from trocar_trainables.reports.params import Regions
from trocar_trainables.reports.portable.encoders import PatchEncoder
from trocar_trainables.reports.training.cache import (
    ENCODER_FILE,
    DataCache,
    count_bytes,
    save_weights,
)
from trocar_trainables.stages import stage, stages
from trocar_trainables.storage.files import link_files
from trocar_trainables.training.seeds import seed_everything

_FORMAT = 1
_FACTS, _PATCHES = "encoder.json", "patches.fp16"
_BATCH = 4
_FRAMES_PER_FILE = 64
"""Workers that start together divide the files among them, and a killed one loses only one."""


@functools.cache
def _plan_encoder(backbone: str, resolution: tuple[int, int]) -> dict[str, Any]:
    """The `arguments` of `PatchEncoder`, the `shape` of a frame's patches, and its `bytes`."""
    name = with_weights_tag(backbone)
    is_fixed = getattr(timm.get_pretrained_cfg(name), "fixed_input_size", False)

    def arguments(size: Sequence[int]) -> dict[str, Any]:
        options = {"features_only": True} | ({"img_size": size[::-1]} if is_fixed else {})
        return {"backbone": name, "size": size, "options": options}

    try:
        model: Any = PatchEncoder(**arguments(resolution)).backbone
        # A transformer would drop the pixels beyond its last whole patch.
        stride = model.feature_info.reduction()[-1]
        chosen = arguments([max(round(side / stride), 1) * stride for side in resolution])
        encoder = PatchEncoder(**chosen)
        shape = encoder.embed([np.zeros((1, 1, 3), np.uint8)]).shape[1:]
    except (AssertionError, AttributeError, RuntimeError, TypeError) as error:
        raise InputError(
            f"regions.backbone: {backbone} gives no grid of patches at {list(resolution)} pixels "
            f"({error!r}). Choose another, or another regions.resolution."
        ) from error
    return {"arguments": chosen, "shape": list(shape), "bytes": count_bytes(encoder)}


class PatchFeatures:
    """The patches stay in memory-mapped files, at any size of data. See `BoxFeatures`."""

    def __init__(self, settings: Regions, cache: DataCache, kept: Path | None) -> None:
        self._settings, self._cache, self._context = settings, cache, cache.context
        self.scores: dict[str, float] = {}
        if kept:
            key = ["restored", (kept / _FACTS).read_text()]
            self._backbone = stage(
                self._context.cache, "reports-backbone", key, lambda new: link_files(kept, new)
            )

    @cached_property
    def key(self) -> Any:
        return json.loads((self._backbone / _FACTS).read_bytes())

    @cached_property
    def frames(self) -> list[Tensor]:
        searched, context = self._cache.dataset.searched, self._context
        # A refit holds its validation frames twice, as it trains on them too.
        distinct = list({frame.path: frame for frame in searched}.values())
        paths = [frame.path for frame in distinct]
        network = functools.cache(lambda: self.encoder()[0])
        hashes = hash_files(paths, context.cache)
        groups = [
            rows[start : start + _FRAMES_PER_FILE]
            for rows in by_sequence(distinct).values()
            for start in range(0, len(rows), _FRAMES_PER_FILE)
        ]

        def build(rows: list[int], folder: Path) -> None:
            patches = []
            for start in range(0, len(rows), _BATCH):
                images = [read_upright(paths[row]) for row in rows[start : start + _BATCH]]
                patches.append(network().embed(images).cpu())
                context.heartbeat()
            (folder / _PATCHES).write_bytes(torch.cat(patches).numpy().data)

        wanted = [
            ([_FORMAT, self.key, [hashes[row] for row in rows]], functools.partial(build, rows))
            for rows in groups
        ]
        folders = stages(context.cache, "reports-patches", wanted, context.heartbeat)
        found: dict[Path, Tensor] = {}
        for rows, folder in zip(groups, folders, strict=True):
            shape = len(rows), *self.key["shape"]
            stored = torch.from_file(
                str(folder / _PATCHES), False, math.prod(shape), dtype=torch.half
            )
            found.update(zip((paths[row] for row in rows), stored.view(shape), strict=True))
        return [found[frame.path] for frame in searched]

    def keep(self, folder: Path) -> None:
        link_files(self._backbone, folder)

    def encoder(self) -> tuple[PatchEncoder, dict[str, Any]]:
        network = PatchEncoder(**self.key["arguments"])
        network.load_state_dict(load_file(self._backbone / ENCODER_FILE))
        return network.to(self._context.device), {"patch_encoder": self.key["arguments"]}

    def estimate_disk_use(self) -> tuple[dict[str, int], str, int]:
        plan = _plan_encoder(self._settings.backbone, self._settings.resolution)
        name, (patches, width) = digest([plan, str(self._settings.weights)]), plan["shape"]
        stored = len(self._cache.dataset.searched) * patches * width * torch.half.itemsize
        return {f"backbone {name}": plan["bytes"], f"patches {name}": stored}, name, width

    @cached_property
    def _backbone(self) -> Path:
        settings, context = self._settings, self._context
        normalization = settings.settled_normalization()

        def build(folder: Path) -> None:
            plan = _plan_encoder(settings.backbone, settings.resolution)
            arguments = plan["arguments"]
            seed_everything(0, "frozen backbone")  # With `weights: none`, they stay random.
            network = PatchEncoder(**arguments)
            name, options = arguments["backbone"], arguments["options"]
            load_weights(network.backbone, name, settings.weights, **options)
            if normalization:
                normalization.apply(network)
            save_weights(network, folder / ENCODER_FILE)
            facts = plan | {"weights": hash_file(folder / ENCODER_FILE)}
            (folder / _FACTS).write_text(json.dumps(facts))

        key = settings.model_dump(mode="json", include={"backbone", "resolution"})
        if normalization:
            key["normalization"] = normalization.model_dump()
        key["weights"] = self._cache.weights_key(settings.weights, "regions")
        return stage(context.cache, "reports-backbone", [_FORMAT, key], build, context.heartbeat)
