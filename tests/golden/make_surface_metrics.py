"""Writes surface_metrics.json: made-up masks, scored by MONAI. It needs `pip install monai`."""

import json
from pathlib import Path

import monai
import numpy as np
import torch
from monai.metrics import compute_dice, compute_hausdorff_distance, compute_surface_dice
from scipy.ndimage import gaussian_filter

CLASSES, TOLERANCE = 3, 1.5


def case(seed):
    random = np.random.default_rng(seed)
    fields, errors = gaussian_filter(random.normal(size=(2, CLASSES, 20, 28)), (0, 0, 3, 3))
    truth, predicted = fields.argmax(0), (fields + 0.7 * errors).argmax(0)
    pair = [torch.eye(CLASSES)[each].permute(2, 0, 1)[None] for each in (predicted, truth)]
    return {
        "predicted": ["".join(map(str, row)) for row in predicted],
        "truth": ["".join(map(str, row)) for row in truth],
        "dice": compute_dice(*pair, True)[0].tolist(),
        "nsd": compute_surface_dice(*pair, [TOLERANCE] * CLASSES, True)[0].tolist(),
        "hd95": compute_hausdorff_distance(*pair, True, percentile=95)[0].tolist(),
    }


if __name__ == "__main__":
    found = {
        "source": f"MONAI {monai.__version__}, with the background included, on made-up masks.",
        "tolerance": TOLERANCE,
        "cases": [case(seed) for seed in range(3)],
    }
    Path(__file__).with_name("surface_metrics.json").write_text(json.dumps(found) + "\n")
