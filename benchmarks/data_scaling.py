"""Time and peak memory of checking and caching a manifest, at its size and at ten times that.

Run from the repository's root as `python -m benchmarks.data_scaling ENDOSCAPES_FOLDER`.
"""

import argparse
import csv
import json
import shutil
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import psutil

from trocar_trainables.segmentation.data.dataset import load_dataset
from trocar_trainables.segmentation.data.frame_cache import FrameStore
from trocar_trainables.segmentation.data.settings import SegmentationData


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
    own, readings = psutil.Process(), []

    def read_memory() -> None:
        """Without mapped files, whose pages the system takes back whenever it wants them."""
        memory = own.memory_info()
        readings.append(memory.rss - memory.shared)

    read_memory()
    started = time.process_time()
    data = SegmentationData(root=root, ignore=[7, 255])
    dataset = load_dataset(data, root / "cache", read_memory)
    checked = time.process_time()
    for split in ("train", "val"):
        FrameStore(dataset, split, (160, 96), root / "cache", read_memory)
    return {
        "frames": len(dataset.samples),
        "check_cpu_seconds": round(checked - started, 1),
        "caching_cpu_seconds": round(time.process_time() - checked, 1),
        "added_peak_megabytes": round((max(readings) - readings[0]) / 1e6),
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("root", type=Path)
    source = parser.parse_args().root
    with tempfile.TemporaryDirectory() as scratch:
        for times in (1, 10):
            multiply(source, Path(scratch, str(times)), times)
            # A process for each, so that neither finds memory that the other has freed.
            with ProcessPoolExecutor(1) as pool:
                print(json.dumps(pool.submit(measure, Path(scratch, str(times))).result()))
