"""Scoring a network on the validation frames. The host waits for the device only at the end."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from trocar_trainables.segmentation.inference.predictor import likeliest, scale_logits
from trocar_trainables.segmentation.metrics.frame_scores import Labels, Scores
from trocar_trainables.segmentation.metrics.iou import confusion_matrix
from trocar_trainables.segmentation.models.network import Inputs, Network
from trocar_trainables.segmentation.training.batches import Batch
from trocar_trainables.training.precision import Precision


@dataclass(frozen=True)
class Validation:
    loss: float
    confusion: NDArray[np.int64]
    frame_miou: NDArray[np.float64]
    """Over the classes that the frame's labels hold; NaN if they hold none."""
    frame_scores: list[Scores]
    """Empty unless they were asked for."""


@torch.no_grad()
def infer(network: Network, precision: Precision, inputs: Inputs) -> Tensor:
    network.eval()
    with precision.autocast():
        logits: Tensor = network(inputs)[0]
    return logits


@torch.no_grad()
def validate(
    network: Network,
    loss: nn.Module,
    precision: Precision,
    batches: Iterable[tuple[Inputs, Batch]],
    score_frame: Callable[[Labels, Labels], Scores] | None = None,
) -> Validation:
    """`score_frame` gets each frame's prediction and labels, which makes the host wait for them."""
    loss.eval()
    losses, frame_miou, frame_scores = [], [], []
    total = torch.zeros((), dtype=torch.int64)
    for inputs, batch in batches:
        logits = infer(network, precision, inputs)
        losses.append(loss(logits, batch.labels.long()) * len(logits))
        for each, truth in zip(logits, batch.truths, strict=True):
            predicted = likeliest(scale_logits(each, truth.shape))
            confusion = confusion_matrix(predicted, truth, len(each))
            total = confusion + total
            hits, labelled = confusion.diagonal(), confusion.sum(1)
            iou = hits / (confusion.sum(0) + labelled - hits)
            frame_miou.append(iou.where(labelled > 0, torch.nan).nanmean())
            if score_frame:
                frame_scores.append(
                    score_frame(predicted.byte().cpu().numpy(), truth.cpu().numpy())
                )
    return Validation(
        torch.stack(losses).sum().item() / len(frame_miou),
        total.cpu().numpy(),
        torch.stack(frame_miou).double().cpu().numpy(),
        frame_scores,
    )
