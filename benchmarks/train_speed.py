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


@dataclass(frozen=True)
class Case:
    plain: type
    pipeline: type
    params: Any
    context: Context
    untimed: int
    """Epochs that pay for what happens once: caches, choosing kernels, forking the loaders."""


def time_epochs(recipe: type, case: Case, timed: int, **changes: str) -> dict:
    on_gpu = case.context.device == "cuda"
    gc.collect()
    if on_gpu:
        torch.cuda.empty_cache()
    pipeline, seconds = recipe(case.params.model_copy(update=changes), case.context), []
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


def compare(case: Case, plain: dict, timed: int) -> dict:
    """Where a CPU trains in bf16, trocar is timed in fp32 as well."""
    fast = time_epochs(case.pipeline, case, timed)
    in_fp32 = fast if case.context.device == "cpu" else None
    if in_fp32 and case.params.cpu_precision != "fp32":
        in_fp32 = time_epochs(case.pipeline, case, timed, cpu_precision="fp32")
    return {
        "speedup": plain["seconds"] / fast["seconds"],
        "speedup_fp32": in_fp32 and plain["seconds"] / in_fp32["seconds"],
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
        cases[name] = Case(PlainSegmentation, Segmentation, params, context, 1 if size.width else 2)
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
    return Case(PlainCaptioner, Reports, params, context, 1 if size.width else 3)


def measure(device: str, size: str, epochs: int = 2) -> dict:
    """What `--json` prints. `size` is a key of `SIZES`, and `epochs` are timed."""
    with tempfile.TemporaryDirectory() as scratch:
        cases = segmenters(Path(scratch), device, SIZES[size])
        cases["captioner"] = captioner(Path(scratch), device, SIZES[size])
        # The plain recipes go first, as trocar's settings of cuDNN and malloc outlast a pipeline.
        torch.backends.cudnn.benchmark = False
        plain = {name: time_epochs(case.plain, case, epochs) for name, case in cases.items()}
        heads = {name: compare(case, plain[name], epochs) for name, case in cases.items()}
    captions, on_cpu = heads.pop("captioner"), device == "cpu"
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
        "--epochs", type=int, default=3, help="timed epochs, of which the median counts"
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
