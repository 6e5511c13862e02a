"""One pass of training, and one of validation. The host waits for the device only at the end."""

from collections import deque
from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from trocar_trainables.common.precision import Precision
from trocar_trainables.segmentation.data.frame_cache import Batch
from trocar_trainables.segmentation.inference.predictor import likeliest, scale_logits
from trocar_trainables.segmentation.metrics.iou import class_iou, confusion_matrix
from trocar_trainables.segmentation.models.network import Network, to_images


class Feedback:
    """Tells a sampler each batch's IoU a step later, when the device has long finished it."""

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


def train_epoch(
    network: Network,
    loss: nn.Module,
    optimizer: torch.optim.Optimizer,
    precision: Precision,
    batches: Iterable[tuple[Tensor, Tensor]],
    feedback: Feedback | None,
) -> float:
    """Descend on each batch of images and labels, and return the mean loss."""
    network.train()
    loss.train()
    auxiliary_weight = getattr(network.head, "auxiliary_weight", 1.0)
    values = []
    for images, labels in batches:
        with precision.autocast():
            logits, *auxiliary = network(images)
        value = loss(logits, labels)
        if auxiliary:
            value = value + auxiliary_weight * sum(loss(each, labels) for each in auxiliary)
        if feedback:
            feedback.send(logits.detach(), labels)
        del logits, auxiliary  # Freed before the backward pass, where memory peaks.
        precision.optimizer_step(value, optimizer)
        values.append(value.detach())
    if feedback:
        feedback.flush()
    optimizer.zero_grad(set_to_none=True)
    return torch.stack(values).mean().item()


@dataclass(frozen=True)
class Validation:
    loss: float
    confusion: NDArray[np.int64]
    frame_miou: NDArray[np.float64]
    """Over the classes that the frame's labels hold; NaN if they hold none."""


@torch.no_grad()
def infer(network: Network, precision: Precision, frames: Tensor) -> Tensor:
    network.eval()
    with precision.autocast():
        logits: Tensor = network(to_images(frames))[0]
    return logits


@torch.no_grad()
def validate(
    network: Network, loss: nn.Module, precision: Precision, batches: Iterable[Batch]
) -> Validation:
    loss.eval()
    losses, frame_miou = [], []
    total = torch.zeros((), dtype=torch.int64)
    for batch in batches:
        logits = infer(network, precision, batch.frames)
        losses.append(loss(logits, batch.labels.long()) * len(logits))
        for each, truth in zip(logits, batch.truths, strict=True):
            predicted = likeliest(scale_logits(each, truth.shape))
            confusion = confusion_matrix(predicted, truth, len(each))
            total = confusion + total
            hits, labelled = confusion.diagonal(), confusion.sum(1)
            iou = hits / (confusion.sum(0) + labelled - hits)
            frame_miou.append(iou.where(labelled > 0, torch.nan).nanmean())
    return Validation(
        torch.stack(losses).sum().item() / len(frame_miou),
        total.cpu().numpy(),
        torch.stack(frame_miou).double().cpu().numpy(),
    )
