"""A loss of your own. trocar supplies `ignore_index`; the other arguments are its options."""

import torch
import torch.nn.functional as F


class Dice(torch.nn.Module):
    def __init__(self, ignore_index: int, smoothing: float = 1.0) -> None:
        super().__init__()
        self.ignore_index = ignore_index
        self.smoothing = smoothing

    def forward(self, logits: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
        """`logits` are batch × classes × height × width, and `labels` batch × height × width."""
        counted = labels != self.ignore_index
        predicted = logits.float().softmax(1).movedim(1, -1)[counted]
        true = F.one_hot(labels[counted], logits.shape[1])
        overlap, total = (predicted * true).sum(0), (predicted + true).sum(0)
        return 1 - ((2 * overlap + self.smoothing) / (total + self.smoothing)).mean()
