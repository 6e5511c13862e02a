"""Autocast, channels-last, a sorted Lovász, and decoding and augmentation in a DataLoader."""

import os

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from torch.utils.data import DataLoader
from torchvision.transforms import v2

from trocar_trainables import Context
from trocar_trainables.segmentation.data.dataset import Dataset, load_dataset
from trocar_trainables.segmentation.data.listing import IGNORED
from trocar_trainables.segmentation.models.assembly import build_network, load_backbone
from trocar_trainables.segmentation.params import SegmentationParams
from trocar_trainables.training.precision import Precision


def loader(frames: object, batch_size: int, training: bool, device: str) -> DataLoader:
    """With a worker for each core that this process may use."""
    return DataLoader(
        frames,
        batch_size,
        shuffle=training,
        drop_last=training,
        num_workers=len(os.sched_getaffinity(0)),
        persistent_workers=True,
        pin_memory=device == "cuda",
    )


def sorted_lovasz(logits: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
    """Berman et al.'s loss as they define it: one sort for each class that the labels hold."""
    counted = labels != IGNORED
    probabilities, labels = logits.softmax(1).movedim(1, -1)[counted], labels[counted]
    losses = []
    for label in labels.unique().tolist():
        own = (labels == label).to(probabilities.dtype)
        errors, order = (own - probabilities[:, label]).abs().sort(descending=True)
        own = own[order]
        jaccard = 1 - (own.sum() - own.cumsum(0)) / (own.sum() + (1 - own).cumsum(0))
        losses.append(errors @ jaccard.diff(prepend=jaccard.new_zeros(1)))
    return torch.stack(losses).mean() if losses else logits.sum() * 0


class Frames(torch.utils.data.Dataset):
    def __init__(self, dataset: Dataset, split: str, size: tuple[int, int]) -> None:
        self.frames, self.size, self.training = dataset.frames(split), size, split == "train"
        self.labels = np.full(256, IGNORED, np.uint8)
        self.labels[[int(value) for value in dataset.labels]] = list(dataset.labels.values())
        factors = (2 / 3, 3 / 2)
        self.augment = v2.Compose(
            [
                v2.RandomApply([v2.RandomChoice([v2.GaussianBlur(k) for k in (3, 5, 7)])], 0.05),
                v2.ColorJitter(factors, factors, factors, 0.05),
            ]
        )

    def __len__(self) -> int:
        return len(self.frames)

    def __getitem__(self, index: int) -> tuple[torch.Tensor, ...]:
        frame = self.frames[index]
        image = Image.open(frame.image).convert("RGB").resize(self.size, Image.Resampling.BILINEAR)
        truth = self.labels[np.asarray(Image.open(frame.mask))]
        labels = torch.tensor(
            np.asarray(Image.fromarray(truth).resize(self.size, Image.Resampling.NEAREST))
        )
        if not self.training:
            return v2.functional.pil_to_tensor(image) / 255, labels.long(), torch.tensor(truth)
        if torch.rand(()) < 0.5:
            image, labels = image.transpose(Image.Transpose.FLIP_LEFT_RIGHT), labels.flip(-1)
        return v2.functional.pil_to_tensor(self.augment(image)) / 255, labels.long()


class PlainSegmentation:
    """Always Lovász, uniform sampling and the paper's augmentations, whatever `params` says."""

    def __init__(self, params: SegmentationParams, context: Context) -> None:
        torch.manual_seed(context.seed)
        dataset = load_dataset(context.data, context.cache)
        self.device, self.classes = context.device, len(dataset.classes)
        size = params.resolution or dataset.commonest_size()
        self.network = build_network(params, self.classes, size)
        load_backbone(self.network.backbone, params)
        self.network.to(self.device, memory_format=torch.channels_last)
        torch.backends.cudnn.benchmark = True
        # As in trocar, a CPU validates in fp32.
        self.precision = Precision(torch.device(self.device), params.cpu_precision)
        self.scoring_precision = Precision(torch.device(self.device))
        self.optimizer = torch.optim.Adam(self.network.parameters(), params.learning_rate)
        self.schedule = torch.optim.lr_scheduler.LambdaLR(
            self.optimizer, params.schedule.build(epochs=context.epochs)
        )
        self.training, self.validation = (
            loader(Frames(dataset, split, size), params.batch_size, split == "train", self.device)
            for split in ("train", "val")
        )

    def step(self) -> dict[str, float]:
        self.network.train()
        losses = []
        for images, labels in self.training:
            labels = labels.to(self.device)
            with self.precision.autocast():
                logits, *auxiliary = self.network(images.to(self.device))
            loss = sorted_lovasz(logits, labels)
            loss = loss + 0.4 * sum(sorted_lovasz(each, labels) for each in auxiliary)
            self.precision.optimizer_step(loss, self.optimizer)
            losses.append(loss.item())
        self.schedule.step()
        return {"train/loss": float(np.mean(losses)), **self.validate()}

    @torch.no_grad()
    def validate(self) -> dict[str, float]:
        self.network.eval()
        losses, counts = [], torch.zeros(self.classes**2, dtype=torch.int64)
        for batch in self.validation:
            images, labels, truth = (tensor.to(self.device) for tensor in batch)
            with self.scoring_precision.autocast():
                logits = self.network(images)[0]
            losses.append(sorted_lovasz(logits, labels).item())
            if logits.shape[2:] != truth.shape[1:]:
                logits = F.interpolate(logits, truth.shape[1:], mode="bilinear")
            pairs = (truth.long() * self.classes + logits.max(1).indices)[truth != IGNORED]
            counts += pairs.bincount(minlength=self.classes**2).cpu()
        confusion = counts.view(self.classes, -1)
        iou = confusion.diagonal() / (confusion.sum(0) + confusion.sum(1) - confusion.diagonal())
        return {"val/loss": float(np.mean(losses)), "val/miou": iou.nanmean().item()}
