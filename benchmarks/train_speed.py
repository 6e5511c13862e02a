"""Whole epochs (loading, training, validation) of the plain recipe and of trocar's, side by side.

The networks are the papers'. On a GPU the frames are too, and on a CPU they are smaller and fewer.
Needs neither Ray nor MLflow, and downloads nothing.
"""

import argparse
import gc
import json
import statistics
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

# So that a bare checkout is enough.
REPOSITORY = Path(__file__).resolve().parent.parent
sys.path += [str(REPOSITORY), str(REPOSITORY / "trainables")]

from benchmarks.plain_recipe.captioner import PlainCaptioner  # noqa: E402
from benchmarks.plain_recipe.segmentation import PlainSegmentation  # noqa: E402
from benchmarks.speed_data import draw_features, draw_frames  # noqa: E402
from trocar_trainables import Context  # noqa: E402
from trocar_trainables.common.precision import fastest_cpu_precision  # noqa: E402
from trocar_trainables.reports.pipeline import Reports  # noqa: E402
from trocar_trainables.segmentation.pipeline import Segmentation  # noqa: E402

HEADS = ("ocr", "deeplabv3plus", "upernet")


@dataclass(frozen=True)
class Size:
    frame: tuple[int, int]
    frames: tuple[int, int]
    """For training and validation, in about CaDIS's proportion."""
    captions: tuple[int, int]
    """The same, in the proportion of the report paper's source domain."""
    backbone: str = "resnet50"
    width: int | None = None
    """Of the heads and the captioner, in place of the papers'."""


SIZES = {
    "paper": Size((960, 540), (256, 40), (1560, 447)),
    "cpu": Size((160, 96), (40, 6), (400, 115)),
    "tiny": Size((64, 32), (8, 2), (50, 6), "test_resnet", 16),
}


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
    recipes: tuple[type, type], params: Any, context: Context, untimed: int, timed: int
) -> dict:
    """Where a CPU trains in bf16, trocar is timed in fp32 as well."""
    plain, fast = (time_epochs(recipe, params, context, untimed, timed) for recipe in recipes)
    in_fp32 = fast if context.device == "cpu" else None
    if in_fp32 and params.cpu_precision != "fp32":
        params = params.model_copy(update={"cpu_precision": "fp32"})
        in_fp32 = time_epochs(recipes[1], params, context, untimed, timed)
    return {
        "speedup": plain["seconds"] / fast["seconds"],
        "speedup_fp32": in_fp32 and plain["seconds"] / in_fp32["seconds"],
        "memory_ratio": fast["peak_bytes"] and fast["peak_bytes"] / plain["peak_bytes"],
        "plain": plain,
        "trocar": fast,
    }


def segmentation(scratch: Path, device: str, size: Size, timed: int) -> dict[str, dict]:
    counts = dict(zip(("train", "val"), size.frames, strict=True))
    draw_frames(scratch / "frames", size.frame, counts)
    context = Context(Segmentation.Data(root=scratch / "frames"), device, 0, 50, scratch / "cache")
    results = {}
    for name in HEADS:
        head = {"name": name, "width": size.width} if size.width else name
        params = Segmentation.Params(
            backbone=size.backbone, head=head, weights="none", sampler="uniform"
        )
        results[name] = compare((PlainSegmentation, Segmentation), params, context, 1, timed)
    return results


def captioner(scratch: Path, device: str, size: Size, timed: int) -> dict:
    counts = {
        ("source", "train"): size.captions[0],
        ("source", "val"): size.captions[1],
        ("target", "train"): 10,
        ("target", "val"): 10,
    }
    draw_features(scratch / "features", counts)
    data = Reports.Data(format="precomputed", root=scratch / "features")
    widths = {"width": size.width, "feed_forward": size.width} if size.width else {}
    # A short warm-up and some epochs first, since an untrained model never ends its captions.
    params = Reports.Params(captioner={"warmup": 10, "learning_rate": 4e-4, **widths})
    context = Context(data, device, 0, 50, scratch / "cache", objectives=("val/source/cider",))
    return compare((PlainCaptioner, Reports), params, context, 1 if size.width else 3, timed)


def measure(device: str, size: str, epochs: int = 2) -> dict:
    """What `--json` prints. `size` is a key of `SIZES`, and `epochs` are timed."""
    with tempfile.TemporaryDirectory() as scratch:
        heads = segmentation(Path(scratch), device, SIZES[size], epochs)
        captions = captioner(Path(scratch), device, SIZES[size], epochs)
    on_cpu = device == "cpu"
    return {
        "device": f"{torch.get_num_threads()} CPU threads, in {fastest_cpu_precision()}"
        if on_cpu
        else torch.cuda.get_device_name(),
        "segmentation_speedup": min(head["speedup"] for head in heads.values()),
        "captioner_speedup": captions["speedup"],
        "segmentation_speedup_fp32": min(h["speedup_fp32"] for h in heads.values())
        if on_cpu
        else None,
        "captioner_speedup_fp32": captions["speedup_fp32"],
        "segmentation": heads,
        "captioner": captions,
    }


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
    size = "cpu" if options.device == "cpu" else "paper"
    results = measure(options.device, size, options.epochs)
    if options.json:
        print(json.dumps(results, indent=2))
        return
    print(f"Seconds per epoch on {results['device']}")
    for name, row in {**results["segmentation"], "captioner": results["captioner"]}.items():
        more = f", {row['memory_ratio']:.0%} of the memory" if row["memory_ratio"] else ""
        more += f" ({row['speedup_fp32']:.2f}× in fp32)" if row["speedup_fp32"] else ""
        plain, fast = row["plain"]["seconds"], row["trocar"]["seconds"]
        print(f"{name:14}plain {plain:6.2f}   trocar {fast:6.2f}   {row['speedup']:.2f}×{more}")


if __name__ == "__main__":
    main()
