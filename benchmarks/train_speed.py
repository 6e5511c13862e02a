"""Whole epochs (loading, training, validation) of the plain recipe and of trocar's, side by side.

The networks are the papers'. On a GPU the frames are too; on a CPU they are 480×270, and fewer.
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
from trocar_trainables.reports.pipeline import Reports  # noqa: E402
from trocar_trainables.segmentation.pipeline import Segmentation  # noqa: E402
from trocar_trainables.training.devices import keep_freed_memory  # noqa: E402
from trocar_trainables.training.precision import fastest_cpu_precision  # noqa: E402

HEADS = ("ocr", "deeplabv3plus", "upernet")


@dataclass(frozen=True)
class Size:
    frame: tuple[int, int]
    frames: tuple[int, int]
    """For training and validation, in about CaDIS's proportion."""
    captions: tuple[int, int]
    """The same, in the proportion of the report paper's source domain."""
    untimed: tuple[int, int]
    """The segmenters' epochs and the captioner's that pay for caches, kernels and loaders."""
    backbone: str = "resnet50"
    width: int | None = None
    """Of the heads and the captioner, in place of the papers'."""


SIZES = {
    "paper": Size((960, 540), (256, 40), (1560, 447), (2, 3)),
    "cpu": Size((480, 270), (16, 3), (400, 115), (1, 3)),
    "tiny": Size((64, 32), (8, 2), (50, 6), (1, 1), "test_resnet", 16),
}


@dataclass(frozen=True)
class Case:
    plain: type
    pipeline: type
    params: Any
    context: Context
    untimed: int


def time_epochs(recipe: type, case: Case, timed: int, precision: str) -> dict:
    on_gpu = case.context.device == "cuda"
    params = case.params.model_copy(update={"cpu_precision": precision})
    # Each recipe chooses this for itself.
    torch.backends.cudnn.benchmark = False
    gc.collect()
    if on_gpu:
        torch.cuda.empty_cache()
    pipeline, seconds = recipe(params, case.context), []
    for epoch in range(case.untimed + timed):
        if on_gpu and epoch == case.untimed:
            torch.cuda.reset_peak_memory_stats()
        started = time.perf_counter()
        metrics = pipeline.step()
        seconds.append(time.perf_counter() - started)
    return {
        "seconds": statistics.median(seconds[case.untimed :]),
        "first_epoch_seconds": seconds[0],
        "peak_bytes": torch.cuda.max_memory_allocated() if on_gpu else None,
        "train_loss": metrics["train/loss"],
    }


def compare(plain: dict, fast: dict) -> dict:
    return {
        "speedup": plain["seconds"] / fast["seconds"],
        "memory_ratio": fast["peak_bytes"] and fast["peak_bytes"] / plain["peak_bytes"],
        "plain": plain,
        "trocar": fast,
    }


def segmenters(scratch: Path, device: str, size: Size) -> dict[str, Case]:
    counts = dict(zip(("train", "val"), size.frames, strict=True))
    draw_frames(scratch / "frames", size.frame, counts)
    context = Context(Segmentation.Data(root=scratch / "frames"), device, 0, 50, scratch / "cache")
    cases = {}
    for name in HEADS:
        head = {"name": name, "width": size.width} if size.width else name
        params = Segmentation.Params(
            backbone=size.backbone, head=head, weights="none", sampler="uniform"
        )
        cases[name] = Case(PlainSegmentation, Segmentation, params, context, size.untimed[0])
    return cases


def captioner(scratch: Path, device: str, size: Size) -> Case:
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
    return Case(PlainCaptioner, Reports, params, context, size.untimed[1])


def measure(device: str, size: str, epochs: int = 2, precision: str = "fp32") -> dict:
    """What `--json` prints. `size` is a key of `SIZES`, and `precision` is for a CPU."""
    with tempfile.TemporaryDirectory() as scratch:
        cases = segmenters(Path(scratch), device, SIZES[size])
        cases["captioner"] = captioner(Path(scratch), device, SIZES[size])
        # As in trocar's workers. glibc's variables give this to any script, so both get it.
        if device == "cpu":
            keep_freed_memory()
        plain = [time_epochs(case.plain, case, epochs, precision) for case in cases.values()]
        fast = [time_epochs(case.pipeline, case, epochs, precision) for case in cases.values()]
    heads = dict(zip(cases, map(compare, plain, fast), strict=True))
    captions = heads.pop("captioner")
    return {
        "device": f"{torch.get_num_threads()} CPU threads, in {precision}"
        if device == "cpu"
        else torch.cuda.get_device_name(),
        "segmentation_speedup": min(head["speedup"] for head in heads.values()),
        "captioner_speedup": captions["speedup"],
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
        "--epochs", type=int, default=3, help="timed epochs, of which the median counts"
    )
    parser.add_argument(
        "--cpu-precision", choices=["fp32", "bf16"], default=fastest_cpu_precision(), help="of both"
    )
    options = parser.parse_args()
    size = "cpu" if options.device == "cpu" else "paper"
    results = measure(options.device, size, options.epochs, options.cpu_precision)
    if options.json:
        print(json.dumps(results, indent=2))
        return
    print(f"Seconds per epoch on {results['device']}")
    for name, row in {**results["segmentation"], "captioner": results["captioner"]}.items():
        more = f", {row['memory_ratio']:.0%} of the memory" if row["memory_ratio"] else ""
        plain, fast = row["plain"]["seconds"], row["trocar"]["seconds"]
        print(f"{name:14}plain {plain:6.2f}   trocar {fast:6.2f}   {row['speedup']:.2f}×{more}")


if __name__ == "__main__":
    main()
