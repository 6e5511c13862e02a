"""Zooming, cropping and turning a batch of frames with their labels, in one resampling."""

from collections.abc import Sequence

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor

from trocar_trainables.segmentation.data.listing import IGNORED


def draw_windows(
    shape: Sequence[int], scale: float, crop: float, rotation: float, random: np.random.Generator
) -> NDArray[np.float32]:
    """For each frame, the 2 × 3 map from a place in the result to its place in the frame.

    Both run from −1 to 1. `shape` is the batch's, and the limits are those of `Augmentation`.
    """
    count, _, height, width = shape
    sides = random.uniform(crop, 1, (count, 2)) * scale ** random.uniform(-1, 1, (count, 1))
    # A window that is smaller than the frame stays inside it, and a larger one contains it.
    centres = random.uniform(-1, 1, (count, 2)) * abs(1 - sides)
    angles = np.radians(random.uniform(-rotation, rotation, count))
    cos, sin, aspect = np.cos(angles), np.sin(angles), width / height
    turns = np.array([[cos, -sin / aspect], [sin * aspect, cos]]).transpose(2, 0, 1)
    return np.dstack([turns * sides[:, None, :], centres]).astype(np.float32)


def warp(images: Tensor, labels: Tensor, windows: NDArray[np.float32]) -> tuple[Tensor, Tensor]:
    """Where a window reaches past its frame, the image is black and the labels are ignored."""
    maps = torch.from_numpy(windows).to(images.device, non_blocking=True)
    grid = F.affine_grid(maps, list(images.shape), align_corners=False)
    # Sampling fills the outside with zeros, so the labels are shifted to put IGNORED at zero.
    shifted = labels.unsqueeze(1).float() - IGNORED
    moved = F.grid_sample(shifted, grid, "nearest", align_corners=False)[:, 0] + IGNORED
    return F.grid_sample(images, grid, align_corners=False), moved.to(labels.dtype)
