"""Time and peak memory of checking and caching a manifest, at its size and at ten times that.

Run from the repository's root as `python -m benchmarks.data_scaling ENDOSCAPES_FOLDER`.
"""

import argparse
import csv
import json
import resource
import shutil
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from trocar_trainables.segmentation.data import SegmentationData
from trocar_trainables.segmentation.dataset import load_dataset
from trocar_trainables.segmentation.store import FrameStore


def multiply(source: Path, root: Path, times: int) -> None:
    """Each copy of a frame is another video's, and is decoded and stored on its own."""
    root.mkdir()
    shutil.copyfile(source / "classes.csv", root / "classes.csv")
    rows = list(csv.DictReader((source / "frames.csv").read_text().splitlines()))
    lines = ["image,mask,video,split"]
    for copy in range(times):
        (root / str(copy)).symlink_to(source.resolve())
        lines += [
            f"{copy}/{r['image']},{copy}/{r['mask']},{copy}-{r['video']},{r['split']}" for r in rows
        ]
    (root / "frames.csv").write_text("\n".join(lines))


def measure(root: Path) -> dict[str, float]:
    def peak_megabytes() -> float:
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024

    before, started = peak_megabytes(), time.process_time()
    dataset = load_dataset(SegmentationData(root=root, ignore=[7, 255]), root / "cache")
    checked = time.process_time()
    for split in ("train", "val"):
        FrameStore(dataset, split, (160, 96), root / "cache", lambda: None)
    return {
        "frames": len(dataset.samples),
        "check_cpu_seconds": round(checked - started, 1),
        "caching_cpu_seconds": round(time.process_time() - checked, 1),
        "added_peak_megabytes": round(peak_megabytes() - before),
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("root", type=Path)
    source = parser.parse_args().root
    with tempfile.TemporaryDirectory() as scratch:
        for times in (1, 10):
            multiply(source, Path(scratch, str(times)), times)
            # A process for each, since a peak cannot be reset.
            with ProcessPoolExecutor(1) as pool:
                print(json.dumps(pool.submit(measure, Path(scratch, str(times))).result()))
