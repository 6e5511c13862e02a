"""Whole epochs (loading, training, validation) of the plain recipe and of trocar's, side by side.

On a GPU the sizes are the papers'; on a CPU they take about a minute. Needs neither Ray nor MLflow,
and downloads nothing.
"""

import argparse
import gc
import json
import statistics
import sys
import tempfile
import time
from pathlib import Path

import torch

# So that a bare checkout is enough.
REPOSITORY = Path(__file__).resolve().parent.parent
sys.path += [str(REPOSITORY), str(REPOSITORY / "trainables")]

from benchmarks.plain_recipe.captioner import PlainCaptioner  # noqa: E402
from benchmarks.plain_recipe.segmentation import PlainSegmentation  # noqa: E402
from benchmarks.speed_data import draw_features, draw_frames  # noqa: E402
from trocar_trainables import Context  # noqa: E402
from trocar_trainables.reports.pipeline import Reports  # noqa: E402
from trocar_trainables.segmentation.pipeline import Segmentation  # noqa: E402

HEADS = {"ocr": "resnet50", "deeplabv3plus": "resnet50", "upernet": "resnet34"}


def time_epochs(recipe: type, params: object, context: Context, untimed: int, timed: int) -> dict:
    """The untimed epochs pay for what happens once: filling the cache, and choosing kernels."""
    on_gpu = context.device == "cuda"
    gc.collect()
    torch.backends.cudnn.benchmark = False
    if on_gpu:
        torch.cuda.empty_cache()
    pipeline, seconds = recipe(params, context), []
    for epoch in range(untimed + timed):
        if on_gpu and epoch == untimed:
            torch.cuda.reset_peak_memory_stats()
        started = time.perf_counter()
        metrics = pipeline.step()
        seconds.append(time.perf_counter() - started)
    return {
        "seconds": statistics.median(seconds[untimed:]),
        "first_epoch_seconds": seconds[0],
        "peak_bytes": torch.cuda.max_memory_allocated() if on_gpu else None,
        "train_loss": metrics["train/loss"],
    }


def compare(
    recipes: tuple[type, type], params: object, context: Context, untimed: int, timed: int
) -> dict:
    plain, fast = (time_epochs(recipe, params, context, untimed, timed) for recipe in recipes)
    memory = fast["peak_bytes"] and fast["peak_bytes"] / plain["peak_bytes"]
    return {
        "speedup": plain["seconds"] / fast["seconds"],
        "memory_ratio": memory,
        "plain": plain,
        "trocar": fast,
    }


def segmentation(scratch: Path, device: str, timed: int) -> dict[str, dict]:
    on_gpu = device == "cuda"
    # Training and validation frames are in CaDIS's proportion.
    size, counts = ((960, 540), (256, 40)) if on_gpu else ((640, 360), (48, 8))
    draw_frames(scratch / "frames", size, dict(zip(("train", "val"), counts, strict=True)))
    context = Context(Segmentation.Data(root=scratch / "frames"), device, 0, 50, scratch / "cache")
    results = {}
    for head, backbone in HEADS.items():
        params = {"backbone": backbone, "head": head, "weights": "none", "sampler": "uniform"}
        if not on_gpu:
            # The sizes of `endoscapes-cpu`.
            params |= {"backbone": "resnet18", "head": {"name": head, "width": 64}}
            params |= {"resolution": (160, 96), "output_stride": 32}
        recipes = PlainSegmentation, Segmentation
        results[head] = compare(recipes, Segmentation.Params(**params), context, 1, timed)
    return results


def captioner(scratch: Path, device: str, timed: int) -> dict:
    on_gpu = device == "cuda"
    train, val = (1560, 447) if on_gpu else (400, 115)
    counts = {
        ("source", "train"): train,
        ("source", "val"): val,
        ("target", "train"): 10,
        ("target", "val"): 10,
    }
    draw_features(scratch / "features", counts)
    data = Reports.Data(format="precomputed", root=scratch / "features")
    sizes = {} if on_gpu else {"width": 128, "feed_forward": 128}
    # A short warm-up and three epochs first: an untrained model never ends its captions, which
    # would flatter the cached search.
    params = Reports.Params(
        captioner={"warmup": 10, "learning_rate": 4e-4 if on_gpu else 2e-3, **sizes}
    )
    context = Context(data, device, 0, 50, scratch / "cache", objectives=("val/source/cider",))
    return compare((PlainCaptioner, Reports), params, context, 3, timed)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--json", action="store_true")
    parser.add_argument(
        "--device", choices=["cpu", "cuda"], default="cuda" if torch.cuda.is_available() else "cpu"
    )
    parser.add_argument(
        "--epochs", type=int, default=2, help="timed epochs, of which the median counts"
    )
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        heads = segmentation(Path(scratch), options.device, options.epochs)
        captions = captioner(Path(scratch), options.device, options.epochs)
    results = {
        "device": torch.cuda.get_device_name()
        if options.device == "cuda"
        else f"{torch.get_num_threads()} CPU threads",
        "segmentation_speedup": min(head["speedup"] for head in heads.values()),
        "captioner_speedup": captions["speedup"],
        "segmentation": heads,
        "captioner": captions,
    }
    if options.json:
        print(json.dumps(results, indent=2))
        return
    print(f"Seconds per epoch on {results['device']}")
    for name, row in {**heads, "captioner": captions}.items():
        memory = f", {row['memory_ratio']:.0%} of the memory" if row["memory_ratio"] else ""
        plain, fast = row["plain"]["seconds"], row["trocar"]["seconds"]
        print(f"{name:14}plain {plain:6.2f}   trocar {fast:6.2f}   {row['speedup']:.2f}×{memory}")


if __name__ == "__main__":
    main()
