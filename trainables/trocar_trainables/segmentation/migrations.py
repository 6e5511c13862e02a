"""What the checkpoints, exports and sweeps of earlier releases need, so that they still work."""

import statistics
import time
from pathlib import Path
from typing import Any, Literal

import torch

from trocar_trainables.backbones.normalization import ENDOVIT_BACKBONE
from trocar_trainables.backbones.weight_files import WeightsFile
from trocar_trainables.segmentation.inference.predictor import likeliest
from trocar_trainables.segmentation.models.network import Network, to_images
from trocar_trainables.training.precision import Precision

FIRST_CHECKPOINTS = {"inherited": {"frames": [], "videos": []}, "metrics_version": 1}
"""What the first release's checkpoints leave unsaid."""


def frame_bits(predictor: Any) -> int:
    """Exports of format 1 were trained on all 16 bits of a 16-bit frame, and do not say so."""
    return getattr(predictor, "frame_bits", 16)


def timm_or_endovit(backbone: str, weights: str | Path) -> Literal["timm", "endovit"]:
    """The normalisation that a sweep of format 2 gets, where it set none."""
    is_endovit = (
        backbone == ENDOVIT_BACKBONE
        and isinstance(weights, Path)
        and weights.is_file()
        and "endovit" in "/".join(weights.parts[-4:]).lower()
        and WeightsFile.read(weights).nesting == ("model",)
    )
    return "endovit" if is_endovit else "timm"


@torch.no_grad()
def version_1_latency(network: Network, precision: Precision, device: torch.device) -> float:
    """For sweeps of metrics version 1: a median of five by the wall clock, as trained."""
    width, height = network.size
    frame = torch.zeros((1, height, width, 3), dtype=torch.uint8, device=device)
    seconds = []
    for _ in range(7):
        start = time.perf_counter()
        with precision.autocast():
            likeliest(network.eval()(to_images(frame))[0]).cpu()
        seconds.append(time.perf_counter() - start)
    return 1000 * statistics.median(seconds[2:])
