"""The configurations that are trained. Together they use every built-in component."""

from dataclasses import dataclass
from itertools import cycle
from typing import Any

from trocar_trainables.pipeline import Fold
from trocar_trainables.segmentation.params import Head
from trocar_trainables.segmentation.training.losses import Loss
from trocar_trainables.segmentation.training.optimizers import Optimizer
from trocar_trainables.segmentation.training.samplers import Sampler

_LOSS_OPTIONS = {
    "cross_entropy": {"label_smoothing": 0.1, "balance": 0.5},
    "sum": {"terms": [{"loss": "cross_entropy"}, {"loss": "lovasz", "weight": 0.5}]},
}
_ONLY_FLIPS = {"blur": 0, "brightness": 1, "contrast": 1, "saturation": 1, "hue": 0}


@dataclass(frozen=True)
class Case:
    pipeline: str
    params: dict[str, Any]
    data: dict[str, Any]
    objectives: tuple[str, ...]
    fold: Fold | None = None


def segmenter(
    size: str, head: str = "segformer", also: tuple[str, ...] = (), **changes: Any
) -> Case:
    """Four steps an epoch, on the drawn scenes. `also` names further metrics to measure."""
    # A small backbone leaves the time to the speed benchmark, which has the papers' sizes.
    params: dict[str, Any] = {"backbone": "resnet18", "weights": "none", "head": head}
    params["learning_rate"] = 1e-3
    if size == "tiny":
        params |= {"backbone": "test_resnet", "head": {"name": head, "width": 8}}
        # Frames of this size need padding.
        params |= {"resolution": [48, 32], "batch_size": 2, "neck": {"width": 8}}
    videos = [f"synthetic-{number:02}" for number in range(1, 2 if size == "tiny" else 5)]
    fold = Fold(train=videos, val=["synthetic-17"])
    return Case(
        "segmentation", params | changes, {"format": "synthetic"}, ("val/miou", *also), fold
    )


def frozen_segmenter(size: str, head: str = "segformer") -> Case:
    return segmenter(size, head, backbone=_vit(size), freeze=True, augmentation=_ONLY_FLIPS)


def captioner(size: str, **changes: dict[str, Any]) -> Case:
    """Every stage of the chain, for an epoch each. `changes` are by stage."""
    schedule = {"batch_size": 8, "warmup": 4}
    params: dict[str, dict[str, Any]] = {
        "extractor": {"epochs": 1, "balanced_epochs": 1, "crops_per_class": 6, "batch_size": 8},
        "captioner": {"epochs": 1, **schedule},
        "adaptation": dict(schedule),
    }
    params["extractor"] |= {"crop_size": 64, "memory": 4}
    if size == "tiny":
        params["extractor"] |= {"backbone": "test_resnet", "crop_size": 16}
        params["captioner"] |= {"width": 16, "layers": 1, "heads": 2, "feed_forward": 16}
        params["decoding"] = {"beam_size": 2, "max_length": 6}
    if "regions" in changes:
        del params["extractor"]
    params |= {stage: params.get(stage, {}) | values for stage, values in changes.items()}
    data = {"format": "synthetic", "synthetic_frames": 4}
    return Case("reports", params, data, ("val/target/loss",))


def patch_captioner(size: str) -> Case:
    regions = {"name": "patches", "backbone": _vit(size), "weights": "none"}
    if size == "tiny":
        regions["resolution"] = [48, 32]
    changes = {"captioner": {"adversary": "dann"}, "adaptation": {"replay": 0.5}}
    return captioner(size, regions=regions, **changes)


def trainings(size: str) -> dict[str, Case]:
    cases = {}
    # The shorter lists of components go round again, until the longest has been used.
    kinds = [list(kind.built_in) for kind in (Head, Loss, Sampler, Optimizer)]
    for _, *names in zip(range(max(map(len, kinds))), *map(cycle, kinds), strict=False):
        head, loss, sampler, optimizer = names
        options = {"name": loss, **_LOSS_OPTIONS.get(loss, {})}
        cases[", ".join(names)] = segmenter(
            size, head, loss=options, sampler=sampler, optimizer=optimizer
        )
    warps = {"blur": 1, "scale": 1.5, "crop": 0.7, "rotation": 15}
    plain = {"loss": "cross_entropy", "augment": True}
    return cases | {
        "EMA, warps, loss at the head": segmenter(
            size, ema=0.9, augmentation=warps, loss_resolution="head", weight_decay=0.01
        ),
        "ViT with a neck, half frozen": segmenter(size, backbone=_vit(size), freeze=0.5),
        "frozen features": frozen_segmenter(size),
        "latency, outline scores": segmenter(size, also=("latency_ms", "val/nsd")),
        "meshed memory, SupCon, DANN": captioner(size, captioner={"adversary": "dann"}),
        "X-LAN, cross-entropy, Xu": captioner(
            size,
            extractor=plain | {"distillation": "binary"},
            captioner={"architecture": "xlan", "adversary": "xu"},
        ),
        "patches, replay": patch_captioner(size),
    }


def _vit(size: str) -> str:
    return "test_vit" if size == "tiny" else "vit_small_patch14_dinov2"
