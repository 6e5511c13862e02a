"""Frames decoded once into a memory-mapped Arrow file that all trials share."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import torch
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor

from trocar_trainables.hashing import digest
from trocar_trainables.segmentation.data.dataset import Dataset
from trocar_trainables.segmentation.inference.predictor import scale_frame
from trocar_trainables.stages import stage

_SCHEMA = pa.schema([(column, pa.large_binary()) for column in ("frame", "labels", "truth")])
_ROW_OVERHEAD = 350
"""About the bytes that Arrow adds to each frame."""


@dataclass(frozen=True)
class Batch:
    """uint8 tensors on the device."""

    frames: Tensor
    """N × height × width × RGB, at the network's resolution."""
    labels: Tensor
    """N × height × width."""
    truths: list[Tensor]
    """Each frame's labels at their stored size; empty for the training split."""


def cache_use(dataset: Dataset, split: str, size: tuple[int, int]) -> dict[str, int]:
    """The size of a `FrameStore`'s file, under a key that is the same wherever it is shared."""
    stored = [facts.size[0] * facts.size[1] * (split != "train") for facts in dataset.facts(split)]
    total = sum(4 * size[0] * size[1] + truth + _ROW_OVERHEAD for truth in stored)
    return {f"frames/{digest(_key(dataset, split, size))}": total}


def _key(dataset: Dataset, split: str, size: tuple[int, int]) -> dict[str, object]:
    content = [(facts.image_hash, facts.mask_hash) for facts in dataset.facts(split)]
    return {"format": 1, "content": content, "size": size, "scored": split != "train"}


def _write(
    file: Path, dataset: Dataset, split: str, size: tuple[int, int], heartbeat: Callable[[], None]
) -> None:
    try:
        # Plain writes raise OSError on a full disk, where a memory map would kill the process.
        with file.open("wb") as sink, pa.ipc.new_file(sink, _SCHEMA) as writer:
            for frame in dataset.frames(split):
                heartbeat()
                truth = dataset.read_mask(frame)
                row = (
                    scale_frame(dataset.read_frame(frame), size).tobytes(),
                    Image.fromarray(truth).resize(size, Image.Resampling.NEAREST).tobytes(),
                    b"" if split == "train" else truth.tobytes(),
                )
                writer.write_batch(pa.record_batch([[cell] for cell in row], schema=_SCHEMA))
    except OSError:
        file.unlink(missing_ok=True)  # It cannot be continued, and would keep the disk full.
        raise


class FrameStore:
    """The cached frames and labels of one split at one resolution."""

    def __init__(
        self,
        dataset: Dataset,
        split: str,
        size: tuple[int, int],
        cache: Path,
        heartbeat: Callable[[], None],
    ) -> None:
        self._facts = dataset.facts(split)
        self._shape = (size[1], size[0])
        self._scored = split != "train"

        def build(folder: Path) -> None:
            _write(folder / "frames.arrow", dataset, split, size, heartbeat)

        folder = stage(cache, "frames", _key(dataset, split, size), build, heartbeat)
        with pa.memory_map(str(folder / "frames.arrow")) as source:
            self._table = pa.ipc.open_file(source).read_all()

    def batches(self, draws: Iterable[Sequence[int]], device: torch.device) -> Iterator[Batch]:
        """The frames of each draw. The next batch is fetched while this one is in use."""
        stream = torch.cuda.Stream(device) if device.type == "cuda" else None
        fetching: deque[Future[Batch]] = deque()
        with ThreadPoolExecutor(1) as pool:
            for rows in draws:
                fetching.append(pool.submit(self._fetch, rows, stream))
                if len(fetching) > 1:
                    yield _claim(fetching.popleft().result())
            if fetching:
                yield _claim(fetching.pop().result())

    def _fetch(self, rows: Sequence[int], stream: torch.cuda.Stream | None) -> Batch:
        pinned = stream is not None

        def gather(column: str, rows: Sequence[int], *shape: int) -> Tensor:
            host = torch.empty((len(rows), *shape), dtype=torch.uint8, pin_memory=pinned)
            np.stack([self._cell(column, row).reshape(shape) for row in rows], out=host.numpy())
            if stream is None:
                return host
            with torch.cuda.stream(stream):
                return host.to(stream.device, non_blocking=True)

        scored = rows if self._scored else []
        batch = Batch(
            gather("frame", rows, *self._shape, 3),
            gather("labels", rows, *self._shape),
            [gather("truth", [row], *self._facts[row].size[::-1])[0] for row in scored],
        )
        if stream is not None:
            stream.synchronize()  # Blocks only the fetching thread.
        return batch

    def _cell(self, column: str, row: int) -> NDArray[np.uint8]:
        return np.frombuffer(self._table[column].chunk(int(row))[0].as_buffer(), np.uint8)


def _claim(batch: Batch) -> Batch:
    """Tell CUDA that training reads these tensors, so that their memory is not reused early."""
    if batch.frames.is_cuda:
        for tensor in (batch.frames, batch.labels, *batch.truths):
            tensor.record_stream(torch.cuda.current_stream(tensor.device))
    return batch
