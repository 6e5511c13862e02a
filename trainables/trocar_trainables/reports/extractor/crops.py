"""Every region's crop, in one file that a node's trials map into memory and so share."""

from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import torch

from trocar_trainables.media.images import read_frame
from trocar_trainables.reports.data.dataset import Frame
from trocar_trainables.reports.portable.boxes import cut_crops

_FILE = "crops.npy"


def write_crops(
    folder: Path, frames: Sequence[Frame], size: int, heartbeat: Callable[[], None]
) -> None:
    """Write all regions' crops. A memory map is avoided, since a full disk would raise SIGBUS."""
    shape = sum(len(frame.boxes) for frame in frames), 3, size, size
    header = {"descr": "|u1", "fortran_order": False, "shape": shape}
    try:
        with (folder / _FILE).open("wb") as file:
            np.lib.format.write_array_header_1_0(file, header)
            for frame in frames:
                file.write(cut_crops(read_frame(frame.path), frame.boxes, size).tobytes())
                heartbeat()
    except OSError:
        # The part that was written is of no use, and would keep the disk full.
        (folder / _FILE).unlink(missing_ok=True)
        raise


def read_crops(folder: Path) -> torch.Tensor:
    """Regions × RGB × size × size."""
    return torch.from_numpy(np.load(folder / _FILE, "c"))
