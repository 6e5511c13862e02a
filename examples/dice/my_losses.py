"""A loss of your own. Its constructor's arguments are its options in a space."""

import torch
import torch.nn.functional as F

IGNORED = 255


class Dice(torch.nn.Module):
    def __init__(self, smoothing: float = 1.0) -> None:
        super().__init__()
        self.smoothing = smoothing

    def forward(self, logits: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
        """`logits` are batch × classes × height × width, and `labels` batch × height × width."""
        counted = labels != IGNORED
        predicted = logits.float().softmax(1).movedim(1, -1)[counted]
        true = F.one_hot(labels[counted], logits.shape[1])
        overlap, total = (predicted * true).sum(0), (predicted + true).sum(0)
        return 1 - ((2 * overlap + self.smoothing) / (total + self.smoothing)).mean()
