"""The extractor's losses (the paper's section 2.2)."""

import torch
from torch import Tensor
from torch.nn import functional as F

from trocar_trainables.reports.params import Extractor


def supcon(first: Tensor, second: Tensor, labels: Tensor, temperature: float) -> Tensor:
    """The supervised contrastive loss of two views' embeddings, each batch × width."""
    views = F.normalize(torch.cat([first, second]), dim=1)
    labels = labels.repeat(2)
    itself = torch.eye(len(views), dtype=torch.bool, device=views.device)
    similarity = (views @ views.T / temperature).masked_fill(itself, -torch.inf)
    positive = (labels[:, None] == labels) & ~itself
    return -(similarity.log_softmax(1).where(positive, 0).sum(1) / positive.sum(1)).mean()


def contrastive_loss(
    student: Tensor, teacher: Tensor | None, labels: Tensor, settings: Extractor
) -> Tensor:
    """SupCon, with equation 1's distillation. Embeddings hold the first views, then the second."""
    temperature = settings.supcon_temperature
    first, second = student.chunk(2)
    loss = supcon(first, second, labels, temperature)
    if teacher is None:
        return loss
    for taught, learnt in zip(teacher.chunk(2), (first, second), strict=True):
        loss = loss + settings.distillation_weight / 2 * supcon(taught, learnt, labels, temperature)
    return loss


def incremental_loss(
    student: Tensor, teacher: Tensor | None, labels: Tensor, settings: Extractor
) -> Tensor:
    """Cross-entropy over the student's classes, with distillation over the teacher's fewer ones."""
    loss = F.cross_entropy(student, labels, label_smoothing=settings.label_smoothing)
    if teacher is None:
        return loss
    softened = student[:, : teacher.shape[1]] / settings.distillation_temperature
    wanted = (teacher / settings.distillation_temperature).softmax(1)
    if settings.distillation == "soft":
        distillation = F.cross_entropy(softened, wanted)
    else:
        # This loss asserts that its inputs are probabilities; `loss` carries any NaN onward.
        said = softened.softmax(1).nan_to_num()
        distillation = F.binary_cross_entropy(said, wanted.nan_to_num())
    return loss + settings.distillation_weight * distillation
