"""Class-incremental training of a network on region crops, or on their features.

The losses are those of the paper's section 2.2.
"""

import copy
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from trocar_trainables.pipeline import Context
from trocar_trainables.progress import progress
from trocar_trainables.reports.data.dataset import Dataset
from trocar_trainables.reports.params import Extractor
from trocar_trainables.reports.portable.smoothing import set_sigma
from trocar_trainables.training.colors import (
    adjust_brightness,
    adjust_contrast,
    adjust_hue,
    adjust_saturation,
)
from trocar_trainables.training.precision import Precision, start_momentum
from trocar_trainables.training.seeds import seed_everything

_RATE_DECAY, _RATE_INTERVAL = 0.8, 5
_BALANCED_RATE = 0.1
_JITTER_CHANCE = 0.8
_JITTER = 0.4
_HUE_TURNS = 0.1


@dataclass(frozen=True)
class Phase:
    """Epochs that share an optimiser and a teacher."""

    rows: Tensor
    """The regions that it draws from."""
    per_class: int | None
    """The most of one class in an epoch."""
    epochs: int
    learning_rate: float
    classes: int
    distilled: int = 0
    """The number of classes whose outputs are distilled from the teacher."""
    first_cbs_epoch: int | None = 0
    """The epoch of the CBS schedule at which the phase begins. None leaves σ as it is."""


def region_labels(dataset: Dataset) -> Tensor:
    """The class of each searched region; -1 for one that no training frame shows."""
    ids = {name: i for i, name in enumerate(dataset.classes)}
    return torch.tensor([ids.get(name, -1) for f in dataset.searched for name in f.classes])


def region_rows(dataset: Dataset, split: str, domain: str | None = None) -> Tensor:
    chosen = [
        frame.split == split and domain in (None, frame.domain)
        for frame in dataset.searched
        for _ in frame.classes
    ]
    return torch.tensor(chosen).nonzero()[:, 0]


def draw_per_class(rows: Tensor, labels: Tensor, most: int | None) -> Tensor:
    """Up to `most` of `rows` for each class, in random order."""
    rows = rows[torch.randperm(len(rows))]
    if most is None:
        return rows
    kept = torch.cat([rows[labels[rows] == label][:most] for label in labels[rows].unique()])
    return kept[torch.randperm(len(kept))]


def plan_phases(settings: Extractor, dataset: Dataset, seed: int) -> list[Phase]:
    old, classes = len(dataset.old_classes), len(dataset.classes)
    schedule = settings.crops_per_class, settings.epochs, settings.learning_rate
    if settings.method in ("joint", "frozen"):
        return [Phase(region_rows(dataset, "train"), *schedule, classes)]
    source = region_rows(dataset, "train", "source")
    phases = [Phase(source, *schedule, old)]
    if settings.method == "plain" or classes == old:
        return phases
    labels, target = region_labels(dataset), region_rows(dataset, "train", "target")
    seed_everything(seed, "memory")
    rows = torch.cat(
        [draw_per_class(source, labels, settings.memory), target[labels[target] >= old]]
    )
    phases.append(
        Phase(rows, *schedule, classes, old, 0 if settings.restart_cbs else settings.epochs)
    )
    if settings.memory:
        rate = _BALANCED_RATE * settings.learning_rate
        phases.append(
            Phase(rows, settings.memory, settings.balanced_epochs, rate, classes, classes, None)
        )
    return phases


class IncrementalTraining:
    """`inputs` are uint8 crops for an encoder with its head, or features for a classifier alone."""

    def __init__(
        self,
        network: nn.Module,
        inputs: Tensor,
        dataset: Dataset,
        settings: Extractor,
        context: Context,
    ) -> None:
        self.epoch = 0
        self.network = network
        self._teacher = copy.deepcopy(network).eval().requires_grad_(False)
        self._inputs = inputs.to(context.device)
        self._labels = region_labels(dataset)
        self._settings, self._context = settings, context
        phases = plan_phases(settings, dataset, context.seed)
        self.epochs = [(phase, index) for phase in phases for index in range(phase.epochs)]
        self._precision = Precision(torch.device(context.device))
        # Unless the optimiser is fused, loss scaling makes the host wait at every step.
        self._fused = self._precision.dtype == torch.float16 or None
        self._optimizer = torch.optim.SGD(
            network.parameters(),
            momentum=settings.momentum,
            weight_decay=settings.weight_decay,
            fused=self._fused,
        )
        self._kept: dict[str, Any] = {
            "network": network,
            "teacher": self._teacher,
            "optimizer": self._optimizer,
            "precision": self._precision,
        }

    def train_epoch(self) -> float:
        phase, index = self.epochs[self.epoch]
        if index == 0:
            self._teacher.load_state_dict(self.network.state_dict())
            start_momentum(self._optimizer)
        if phase.first_cbs_epoch is not None:
            set_sigma(self.network, self._settings.cbs.sigma_at(phase.first_cbs_epoch + index))
        rate = phase.learning_rate * _RATE_DECAY ** (index // _RATE_INTERVAL)
        self._optimizer.param_groups[0]["lr"] = rate

        seed_everything(self._context.seed, "extractor", self.epoch)
        rows = draw_per_class(phase.rows, self._labels, phase.per_class)
        batches = torch.stack([rows, self._labels[rows]]).to(self._inputs.device)
        total = torch.zeros((), device=self._inputs.device)
        self.network.train()
        doing = f"Training the extractor's epoch {self.epoch + 1} on batches"
        for batch, labels in progress(batches.split(self._settings.batch_size, 1), doing):
            if len(batch) > 1:  # batch norm cannot learn from a last, single crop
                loss = self._loss(self._inputs[batch], labels, phase)
                self._precision.optimizer_step(loss, self._optimizer)
                total += loss.detach() * len(batch)
            self._context.heartbeat()
        self.epoch += 1
        return total.item() / len(rows)

    def _loss(self, inputs: Tensor, labels: Tensor, phase: Phase) -> Tensor:
        criterion: Callable[[Tensor, Tensor | None, Tensor, Extractor], Tensor] = incremental_loss
        own, taught = slice(phase.classes), slice(phase.distilled)
        if inputs.dtype == torch.uint8:
            inputs = inputs / 255
            if self._settings.loss == "supcon":
                criterion, own, taught = contrastive_loss, slice(None), slice(None)
                inputs = random_view(torch.cat([inputs, inputs]))
            elif self._settings.augment:
                inputs = random_view(inputs)
        with self._precision.autocast():
            student = self.network(inputs)[:, own].float()
            teacher = self._teacher(inputs)[:, taught].float() if phase.distilled else None
        return criterion(student, teacher, labels, self._settings)

    def state_dict(self) -> dict[str, Any]:
        return {"epoch": self.epoch} | {name: x.state_dict() for name, x in self._kept.items()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.epoch = state["epoch"]
        for name, part in self._kept.items():
            part.load_state_dict(state[name])
        # The state may come from another kind of device.
        self._optimizer.param_groups[0]["fused"] = self._fused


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


def random_view(crops: Tensor) -> Tensor:
    """SupCon's view: flip and jitter each crop of batch × RGB × height × width, in [0, 1]."""
    flip, jitter, *draws = torch.rand(6, len(crops), 1, 1, 1, device=crops.device)
    brightness, contrast, saturation, hue = ((2 * d - 1) * (jitter < _JITTER_CHANCE) for d in draws)
    x = crops.where(flip < 0.5, crops.flip(-1))
    x = adjust_brightness(x, 1 + _JITTER * brightness)
    x = adjust_contrast(x, 1 + _JITTER * contrast)
    x = adjust_saturation(x, 1 + _JITTER * saturation)
    return adjust_hue(x, _HUE_TURNS * hue)
