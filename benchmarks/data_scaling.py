"""Time and peak memory of `trocar init` and `trocar check`, on 10,000 and on 100,000 frames.

Run from the repository's root as `python -m benchmarks.data_scaling`. The frames are 16×16, so that
the work for each file is small, and anything that grows faster than their number shows.
"""

import argparse
import io
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from PIL import Image

SIDE, FRAMES_PER_VIDEO = 16, 100


def write_data(root: Path, frames: int, layout: str) -> None:
    """Frames of noise, each with a square of one of three classes."""
    random = np.random.default_rng(0)
    masks, images, annotations = [], [], []
    for label in (1, 2, 3):
        ids, file = np.zeros((SIDE, SIDE), np.uint8), io.BytesIO()
        ids[4:12, 4:12] = label
        Image.fromarray(ids).save(file, "PNG")
        masks.append(file.getvalue())
    for number in range(frames):
        video, place = divmod(number, FRAMES_PER_VIDEO)
        name = f"video{video}/{place}.png"
        for folder in ("images", "masks") if place == 0 else ():
            (root / folder / name).parent.mkdir(parents=True)
        pixels = random.integers(256, size=(SIDE, SIDE, 3), dtype=np.uint8)
        Image.fromarray(pixels).save(root / "images" / name, compress_level=0)
        if layout == "masks":
            (root / "masks" / name).write_bytes(masks[number % 3])
        else:
            images.append({"id": number, "file_name": name, "width": SIDE, "height": SIDE})
            square = [[4, 4, 8, 4, 12, 4, 12, 12, 4, 12]]  # With four corners, it would be a box.
            annotations.append(
                {"image_id": number, "category_id": number % 3 + 1, "segmentation": square}
            )
    if layout == "coco":
        categories = [{"id": label, "name": f"organ {label}"} for label in (1, 2, 3)]
        document = {"images": images, "annotations": annotations, "categories": categories}
        (root / "coco.json").write_text(json.dumps(document))


def measure(*words: object) -> dict[str, float]:
    """Run a command in a process of its own. Its progress goes to standard error."""
    started = time.monotonic()
    with subprocess.Popen([sys.executable, "-m", "trocar", *map(str, words)], stdout=2) as process:
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"trocar {words[0]} failed.")
    return {
        "cpu_seconds": round(usage.ru_utime + usage.ru_stime, 1),
        "seconds": round(time.monotonic() - started, 1),
        "peak_megabytes": round(usage.ru_maxrss * 1024 / 1e6),
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--frames", type=int, nargs="+", default=[1000, 10_000, 100_000])
    parser.add_argument("--layout", choices=["masks", "coco"], default="masks")
    options = parser.parse_args()
    for frames in options.frames:
        with tempfile.TemporaryDirectory() as scratch:
            root, home = Path(scratch, "data"), Path(scratch, "home")
            write_data(root, frames, options.layout)
            init = measure("init", root)
            check = measure("check", root / "space.yaml", "--home", home)
            print(json.dumps({"frames": frames, "init": init, "check": check}), flush=True)
