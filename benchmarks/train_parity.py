"""Whether the fast path learns what the plain recipe does: validation mIoU on Endoscapes, by seed.

Run from the repository's root as `python -m benchmarks.train_parity ENDOSCAPES_FOLDER`.
"""

import argparse
import json
import statistics
import tempfile
from pathlib import Path

from benchmarks.plain_recipe.segmentation import PlainSegmentation
from trocar_trainables import Context
from trocar_trainables.segmentation.pipeline import Segmentation

EPOCHS = 6
PARAMS = Segmentation.Params(
    backbone="resnet18",
    head={"name": "upernet", "width": 64},
    resolution=(160, 96),
    sampler="uniform",
    learning_rate=5e-4,
)
RECIPES = {
    "plain": (PlainSegmentation, PARAMS.model_copy(update={"cpu_precision": "fp32"})),
    "trocar": (Segmentation, PARAMS),
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("root", type=Path)
    parser.add_argument("--device", default="cpu")
    options = parser.parse_args()
    data = Segmentation.Data(root=options.root, ignore=[7, 255])
    best = {"plain": [], "trocar": []}
    with tempfile.TemporaryDirectory() as cache:
        for seed in range(3):
            for name, (recipe, params) in RECIPES.items():
                pipeline = recipe(params, Context(data, options.device, seed, EPOCHS, Path(cache)))
                best[name].append(max(pipeline.step()["val/miou"] for _ in range(EPOCHS)))
                print(f"seed {seed}, {name}: {best[name][-1]:.4f}", flush=True)
    print(json.dumps({name: statistics.fmean(values) for name, values in best.items()}))
