"""A loss of your own. trocar supplies `ignore_index`; the other arguments are its options."""

import torch
import torch.nn.functional as F


class Focal(torch.nn.Module):
    """Cross-entropy that gives less weight to easy pixels (Lin et al. 2017)."""

    def __init__(self, ignore_index: int, gamma: float = 2.0) -> None:
        super().__init__()
        self.ignore_index = ignore_index
        self.gamma = gamma

    def forward(self, logits: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
        """`logits` are batch × classes × height × width, and `labels` batch × height × width."""
        losses = F.cross_entropy(logits, labels, ignore_index=self.ignore_index, reduction="none")
        missed = (1 - torch.exp(-losses)).clamp_min(1e-6)
        return (missed**self.gamma * losses).sum() / (labels != self.ignore_index).sum().clamp_min(
            1
        )
