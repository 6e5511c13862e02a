"""Passing each batch's IoU to a sampler that adapts to it, without waiting for the device."""

from collections import deque
from collections.abc import Callable

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from trocar_trainables.segmentation.inference.predictor import likeliest
from trocar_trainables.segmentation.metrics.iou import class_iou, confusion_matrix


class Feedback:
    """Passes each batch's IoU on one step late, by when the device has finished computing it."""

    def __init__(self, observe: Callable[[NDArray[np.float64]], None]) -> None:
        self._observe = observe
        self._waiting: deque[tuple[Tensor, torch.cuda.Event | None]] = deque()

    def send(self, logits: Tensor, labels: Tensor) -> None:
        confusion = confusion_matrix(likeliest(logits), labels, logits.shape[1])
        copy = confusion.to("cpu", non_blocking=True)
        copied = torch.cuda.current_stream(logits.device).record_event() if logits.is_cuda else None
        self.flush()
        self._waiting.append((copy, copied))

    def flush(self) -> None:
        while self._waiting:
            confusion, copied = self._waiting.popleft()
            if copied is not None:
                copied.synchronize()
            self._observe(class_iou(confusion.numpy()))
