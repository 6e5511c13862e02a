"""Batches of frames, from a memory-mapped Arrow file that is written once for all trials."""

import functools
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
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
from trocar_trainables.pipeline import Context
from trocar_trainables.progress import progress
from trocar_trainables.segmentation.data.dataset import Dataset
from trocar_trainables.segmentation.inference.predictor import scale_frame
from trocar_trainables.segmentation.models.network import Inputs, to_images
from trocar_trainables.segmentation.training.augment import Augmentation, augment
from trocar_trainables.stages import stage

_FILE = "frames.arrow"
_SCHEMA = pa.schema([(column, pa.large_binary()) for column in ("frame", "labels", "truth")])
_ROW_OVERHEAD = 350
"""About the bytes that Arrow adds to each frame."""

Draws = Iterable[Sequence[int]]
"""The frames of each batch, by their numbers within the split."""


@dataclass(frozen=True)
class Batch:
    """Frames and their labels, as uint8 tensors on the device."""

    rows: list[int]
    """The frames' numbers within the split."""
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
    dataset: Dataset, split: str, size: tuple[int, int], context: Context, folder: Path
) -> None:
    try:
        # Plain writes raise OSError on a full disk, where a memory map would kill the process.
        with (folder / _FILE).open("wb") as sink, pa.ipc.new_file(sink, _SCHEMA) as writer:
            for frame in progress(dataset.frames(split), "Decoding frames"):
                context.heartbeat()
                truth = dataset.read_mask(frame)
                row = (
                    scale_frame(dataset.read_frame(frame), size).tobytes(),
                    Image.fromarray(truth).resize(size, Image.Resampling.NEAREST).tobytes(),
                    b"" if split == "train" else truth.tobytes(),
                )
                writer.write_batch(pa.record_batch([[cell] for cell in row], schema=_SCHEMA))
    except OSError:
        (folder / _FILE).unlink(missing_ok=True)  # It would keep the disk full.
        raise


class FrameStore:
    """The cached frames and labels of one split at one resolution."""

    def __init__(
        self, dataset: Dataset, split: str, size: tuple[int, int], context: Context
    ) -> None:
        source = dataset
        if dataset.unfolded and split == "train":
            # All folds train from one file, which holds the videos of them all.
            videos = [*dataset.videos("train"), *dataset.videos("val")]
            source = dataset.unfolded.in_fold({"train": videos, "val": []})
        places = {frame.image: place for place, frame in enumerate(source.frames(split))}
        self._places = [places[frame.image] for frame in dataset.frames(split)]
        self._facts, self._context = dataset.facts(split), context
        self._shape = (size[1], size[0])
        self._scored = split != "train"
        build = functools.partial(_write, source, split, size, context)
        folder = stage(context.cache, "frames", _key(source, split, size), build, context.heartbeat)
        with pa.memory_map(str(folder / _FILE)) as file:
            self._table = pa.ipc.open_file(file).read_all()

    def batches(self, draws: Draws) -> Iterator[Batch]:
        """The frames of each draw. The next batch is fetched while this one is in use."""
        device = torch.device(self._context.device)
        stream = torch.cuda.Stream(device) if device.type == "cuda" else None
        fetching: deque[Future[Batch]] = deque()
        with ThreadPoolExecutor(1) as pool:
            for rows in draws:
                fetching.append(pool.submit(self._fetch, list(rows), stream))
                if len(fetching) > 1:
                    yield self._claim(fetching.popleft().result())
            if fetching:
                yield self._claim(fetching.pop().result())

    def in_order(self, rows: Sequence[int], batch_size: int) -> Iterator[Batch]:
        return self.batches(rows[i : i + batch_size] for i in range(0, len(rows), batch_size))

    def _fetch(self, rows: list[int], stream: torch.cuda.Stream | None) -> Batch:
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
            rows,
            gather("frame", rows, *self._shape, 3),
            gather("labels", rows, *self._shape),
            [gather("truth", [row], *self._facts[row].size[::-1])[0] for row in scored],
        )
        if stream is not None:
            stream.synchronize()  # Blocks only the fetching thread.
        return batch

    def _cell(self, column: str, row: int) -> NDArray[np.uint8]:
        return np.frombuffer(self._table[column].chunk(self._places[row])[0].as_buffer(), np.uint8)

    def _claim(self, batch: Batch) -> Batch:
        self._context.heartbeat()
        if batch.frames.is_cuda:
            # Tell CUDA that training reads these tensors, so that their memory is not reused early.
            for tensor in (batch.frames, batch.labels, *batch.truths):
                tensor.record_stream(torch.cuda.current_stream(tensor.device))
        return batch


class FrameBatches:
    """Feeds a whole network with images. A split is cached when it is first asked for."""

    def __init__(
        self, dataset: Dataset, size: tuple[int, int], augmentation: Augmentation, context: Context
    ) -> None:
        self._augmentation = augmentation
        self._store = functools.cache(lambda split: FrameStore(dataset, split, size, context))

    def training(
        self, draws: Draws, random: np.random.Generator
    ) -> Iterator[tuple[Inputs, Tensor]]:
        """Each batch's inputs and labels."""
        for batch in self._store("train").batches(draws):
            images, labels = augment(
                to_images(batch.frames), batch.labels, self._augmentation, random
            )
            yield images, labels.long()

    def validation(self, rows: Sequence[int], batch_size: int) -> Iterator[tuple[Inputs, Batch]]:
        for batch in self._store("val").in_order(rows, batch_size):
            yield to_images(batch.frames), batch
