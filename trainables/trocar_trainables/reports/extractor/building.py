"""Making the feature extractor, and measuring how well its features tell instruments apart."""

import inspect
from collections.abc import Mapping
from pathlib import Path

import torch
from safetensors.torch import load_file, save
from torch import Tensor, nn

from trocar_trainables.backbones.pretrained import load_weights
from trocar_trainables.errors import InputError
from trocar_trainables.pipeline import Context
from trocar_trainables.reports.data.dataset import Dataset
from trocar_trainables.reports.extractor.incremental import (
    IncrementalTraining,
    region_labels,
    region_rows,
)
from trocar_trainables.reports.metrics.calibration import score_calibration
from trocar_trainables.reports.params import Extractor
from trocar_trainables.reports.portable.encoder import Encoder
from trocar_trainables.reports.stages.resuming import (
    forget_progress,
    train_or_diverge,
    train_resumably,
)
from trocar_trainables.training.seeds import seed_everything

ENCODER_FILE = "encoder.safetensors"
HEAD_FILE = "head.safetensors"

_PROJECTION = 128


def save_tensors(tensors: Mapping[str, Tensor], path: Path) -> None:
    # On a full disk, safetensors' own writer raises an error without the error number.
    path.write_bytes(save({name: tensor.cpu().contiguous() for name, tensor in tensors.items()}))


def save_weights(network: nn.Module, path: Path) -> None:
    save_tensors(network.state_dict(), path)


def load_encoder(settings: Extractor, folder: Path, device: str) -> Encoder:
    encoder = Encoder(**settings.architecture)
    encoder.load_state_dict(load_file(folder / ENCODER_FILE))
    return encoder.to(device)


def undo_zero_init_last(backbone: nn.Module) -> None:
    """Give the scale 1 to the last norm of each residual block, where timm starts it at 0.

    The result is that of timm's `zero_init_last=False`, which only some of its models accept.
    """
    if "zero_init_last" in inspect.signature(type(backbone)).parameters:
        for name, parameter in backbone.named_parameters():
            if name.endswith(".weight") and parameter.ndim == 1 and not parameter.any():
                nn.init.ones_(parameter)


def _initial_encoder(settings: Extractor) -> tuple[Encoder, int]:
    """The encoder before training, and the number of its features."""
    encoder = Encoder(**settings.architecture)
    if not settings.zero_init_last:
        undo_zero_init_last(encoder.backbone)
        # The authors draw the stem like the other convolutions. With `zero_init_last` it keeps
        # PyTorch's default, so that sweeps which began that way repeat their numbers.
        if settings.architecture["small_stem"]:
            stem = encoder.backbone.get_parameter("conv1.weight")
            nn.init.kaiming_normal_(stem, mode="fan_out", nonlinearity="relu")
    name = settings.architecture["backbone"]
    load_weights(encoder.backbone, name, settings.weights, num_classes=0)
    if normalization := settings.settled_normalization():
        normalization.apply(encoder)
    size = settings.crop_size
    try:
        return encoder, encoder.embed(torch.zeros(1, 3, size, size, dtype=torch.uint8)).shape[1]
    except (AssertionError, RuntimeError) as error:
        raise InputError(
            f"extractor.crop_size: {settings.backbone} cannot take crops of {size} pixels "
            f"({error}). Use the size that it was designed for."
        ) from error


def build_extractor(
    folder: Path, crops: Tensor, dataset: Dataset, settings: Extractor, context: Context
) -> None:
    seed_everything(context.seed, "extractor")
    encoder, width = _initial_encoder(settings)
    if settings.method != "frozen":
        head: nn.Module = nn.Linear(width, len(dataset.classes))
        if settings.loss == "supcon":
            head = nn.Sequential(nn.Linear(width, width), nn.ReLU(), nn.Linear(width, _PROJECTION))
        network = nn.Sequential(encoder, head)
        network.to(context.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        training = IncrementalTraining(network, crops, dataset, settings, context)
        train_resumably(training, "extractor", len(training.epochs), folder)
        if settings.loss == "cross_entropy":
            save_weights(head, folder / HEAD_FILE)
    save_weights(encoder, folder / ENCODER_FILE)
    forget_progress(folder)


def score_extractor(
    folder: Path, features: Tensor, dataset: Dataset, settings: Extractor, context: Context
) -> dict[str, float]:
    """Classify the validation regions, with a new linear head where training made none."""
    seed_everything(context.seed, "classifier")
    head = nn.Linear(features.shape[1], len(dataset.classes)).to(context.device)
    if (folder / HEAD_FILE).exists():
        head.load_state_dict(load_file(folder / HEAD_FILE))
    else:
        training = IncrementalTraining(head, features, dataset, settings, context)
        for _ in training.epochs:
            train_or_diverge(training, "linear classifier")

    rows, labels = region_rows(dataset, "val"), region_labels(dataset)
    rows = rows[labels[rows] >= 0]
    logits, labels = head(features).detach().cpu()[rows], labels[rows]
    old = len(dataset.old_classes)
    if settings.method == "plain":
        logits[:, old:] = -torch.inf
    right = (logits.argmax(1) == labels).double()
    groups = {"accuracy_old": right[labels < old], "accuracy_new": right[labels >= old]}
    scores = {name: hits.mean().item() for name, hits in groups.items() if len(hits)}
    if len(rows):
        scores |= score_calibration(logits.double().softmax(1).numpy(), labels.numpy())
    return {f"extractor/{name}": value for name, value in scores.items()}
