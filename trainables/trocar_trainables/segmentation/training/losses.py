"""Losses of logits (N × classes × H × W) against labels (N × H × W, 255 where ignored).

None of them reads a value back from the device, and each is zero when no pixel counts.
"""

from collections.abc import Mapping
from typing import Annotated

import torch
import torch.nn.functional as F
from pydantic import Field, NonNegativeFloat
from torch import Tensor, nn

from trocar_trainables.errors import InputError
from trocar_trainables.segmentation.data.listing import IGNORED
from trocar_trainables.segmentation.metrics.iou import histogram
from trocar_trainables.settings import Component, Fraction, Settings
from trocar_trainables.wording import suggest


class CrossEntropy(nn.Module):
    """The mean over pixels, each weighed by its class.

    A class's weight is its share of the training pixels to the power of −`balance`, times its entry
    in `class_weights`. So a `balance` of 0 weighs pixels equally, and 1 weighs classes equally.
    """

    weights: Tensor | None

    def __init__(
        self,
        class_pixels: Mapping[str, int],
        label_smoothing: Fraction = 0.0,
        balance: Fraction = 0.0,
        class_weights: dict[str, NonNegativeFloat] | None = None,
    ) -> None:
        super().__init__()
        self.label_smoothing = label_smoothing
        chosen = class_weights or {}
        for name in chosen.keys() - class_pixels.keys():
            raise InputError(
                f"params.loss.class_weights: the data has no class {name!r}: "
                f"{suggest(name, class_pixels)}"
            )
        total = sum(class_pixels.values())
        weights = [
            chosen.get(name, 1) * (count / total if count else 1) ** -balance
            for name, count in class_pixels.items()
        ]
        given = torch.tensor(weights, dtype=torch.float32) if balance or chosen else None
        self.register_buffer("weights", given, persistent=False)

    def forward(self, logits: Tensor, labels: Tensor) -> Tensor:
        losses = F.cross_entropy(
            logits,
            labels,
            self.weights,
            ignore_index=IGNORED,
            reduction="none",
            label_smoothing=self.label_smoothing,
        )
        if self.weights is None:
            return losses.sum() / (labels != IGNORED).sum().clamp_min(1)
        by_label = F.pad(self.weights, (0, IGNORED + 1 - len(self.weights)))
        return losses.sum() / by_label.take(labels).sum().clamp_min(1e-12)


class Dice(nn.Module):
    """1 − the soft Dice score over the batch's pixels, averaged over the classes in its labels."""

    def __init__(self, smoothing: NonNegativeFloat = 1.0) -> None:
        super().__init__()
        self.smoothing = smoothing

    def forward(self, logits: Tensor, labels: Tensor) -> Tensor:
        classes = torch.arange(logits.shape[1], device=logits.device).view(-1, 1, 1)
        labels, pixels = labels.unsqueeze(1), (0, 2, 3)
        true = (labels == classes).to(logits.dtype)
        probabilities = logits.softmax(dim=1) * (labels != IGNORED).to(logits.dtype)
        overlap, labelled = (probabilities * true).sum(pixels), true.sum(pixels)
        total = probabilities.sum(pixels) + labelled + self.smoothing
        losses = 1 - (2 * overlap + self.smoothing) / total.clamp_min(1e-12)
        return (losses * (labelled > 0)).sum() / (labelled > 0).sum().clamp_min(1)


class OHEM(nn.Module):
    """Cross-entropy of the pixels whose true class gets less than `threshold`.

    The threshold rises until it keeps a share `min_kept` of the batch's pixels. The default is the
    authors' 100,000 pixels of a batch of 8 × 544 × 960.
    """

    def __init__(self, threshold: Fraction = 0.7, min_kept: Fraction = 0.024) -> None:
        super().__init__()
        self.threshold = threshold
        self.min_kept = min_kept

    def forward(self, logits: Tensor, labels: Tensor) -> Tensor:
        losses = F.cross_entropy(logits, labels, ignore_index=IGNORED, reduction="none").flatten()
        valid = labels.flatten() != IGNORED
        chances = (-losses.detach()).exp()
        count = min(round(self.min_kept * len(losses)) + 1, len(losses))
        hardest = chances.masked_fill(~valid, 2).topk(count, largest=False, sorted=False).values
        cut = hardest.masked_fill(hardest > 1, 0).max().clamp_min(self.threshold)
        kept = valid & (chances < cut)
        return (losses * kept).sum() / kept.sum().clamp_min(1)


class Lovasz(nn.Module):
    """Lovász-Softmax (Berman et al. 2018) over the batch's pixels and the classes in its labels.

    The loss weighs each error by how much the Jaccard loss grows when that pixel is added to all
    worse ones. Counting pixels into narrow bins gives those weights without sorting them.
    """

    _BINS = 2048
    _REACH = 12.0
    """The bins cover logit(probability) from minus this to plus this."""

    def forward(self, logits: Tensor, labels: Tensor) -> Tensor:
        probabilities = logits.softmax(dim=1)
        with torch.no_grad():
            slopes, offset = self._linearise(probabilities, labels)
        return (probabilities * slopes).sum() + offset

    def _linearise(self, probabilities: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
        """The loss's slope along each probability, and its value were all of them zero."""
        bins, classes, device = self._BINS, probabilities.shape[1], probabilities.device
        spare = classes * 2 * bins
        ignored = (labels == IGNORED).unsqueeze(1)
        # One slot for each class, side (another class's pixel, or its own) and bin.
        places = probabilities.logit().mul_(bins / (2 * self._REACH)).add_(bins / 2)
        slots = places.nan_to_num_().clamp_(0, bins - 1).int()
        del places
        slots += torch.arange(0, spare, 2 * bins, dtype=torch.int32, device=device).view(-1, 1, 1)
        own = labels.unsqueeze(1).masked_fill(ignored, 0)
        slots.scatter_(1, own, slots.gather(1, own) + bins)
        counts = histogram(slots.masked_fill_(ignored, spare), spare + 1)
        negatives, positives = counts[:spare].view(classes, 2, bins).double().unbind(1)

        # Worst first: high probabilities on other classes' pixels, low ones on the class's own.
        negatives = negatives.flip(1)
        total = positives.sum(dim=1, keepdim=True)
        intersection = total - positives.cumsum(1) + positives / 2
        union_after = total.clamp_min(1) + negatives.cumsum(1)
        union_before = union_after - negatives
        # The product rule splits a bin's change in intersection / union exactly between its sides.
        share = (total > 0) / (total > 0).sum().clamp_min(1).double()
        on_positive = share * (1 / union_before + 1 / union_after) / 2
        on_negative = share * intersection / (union_before * union_after)
        table = F.pad(torch.stack([on_negative.flip(1), -on_positive], dim=1).flatten(), (0, 1))
        slopes = table.float().index_select(0, slots.flatten()).view_as(probabilities)
        return slopes, (on_positive * positives).sum().float()


class WeightedSum(nn.Module):
    def __init__(
        self, class_pixels: Mapping[str, int], terms: "Annotated[list[Term], Field(min_length=1)]"
    ) -> None:
        super().__init__()
        self.weights = [term.weight for term in terms]
        self.losses = nn.ModuleList(term.loss.create(class_pixels) for term in terms)

    def forward(self, logits: Tensor, labels: Tensor) -> Tensor:
        terms = zip(self.weights, self.losses, strict=True)
        return torch.stack([weight * loss(logits, labels) for weight, loss in terms]).sum()


class Loss(Component):
    kind = "loss"
    built_in = {
        "cross_entropy": CrossEntropy,
        "ohem": OHEM,
        "lovasz": Lovasz,
        "dice": Dice,
        "sum": WeightedSum,
    }
    supplied = ("classes", "class_pixels", "ignore_index")

    def create(self, class_pixels: Mapping[str, int]) -> nn.Module:
        """`class_pixels` gives each class's number of training pixels, by name and in order."""
        loss: nn.Module = self.build(
            classes=len(class_pixels), class_pixels=class_pixels, ignore_index=IGNORED
        )
        return loss


class Term(Settings):
    loss: Loss
    weight: NonNegativeFloat = 1.0
