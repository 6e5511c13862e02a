"""Writing a trained network, or an ensemble of exports, as an export."""

import copy
import json
import shutil
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from trocar_trainables.errors import InputError
from trocar_trainables.exports import ModelInfo
from trocar_trainables.segmentation import predictor
from trocar_trainables.segmentation.dataset import Dataset
from trocar_trainables.segmentation.network import Network, to_images
from trocar_trainables.segmentation.pictures import class_colors


class _FromFrames(nn.Module):
    def __init__(self, network: Network) -> None:
        super().__init__()
        self.network = network

    def forward(self, frames: Tensor) -> Tensor:
        logits: Tensor = self.network(to_images(frames))[0]
        return logits


def write_export(network: Network, dataset: Dataset, directory: Path) -> None:
    directory.mkdir(parents=True, exist_ok=True)
    model = _FromFrames(copy.deepcopy(network)).cpu().eval().requires_grad_(False)
    probe = predictor.probe_network(model, network.size)
    # The archive format expects contiguous weights.
    model.to(memory_format=torch.contiguous_format)
    # The program keeps its example, so that must not be a patient's frame.
    example = torch.from_numpy(predictor.color_card(network.size))[None]
    torch.export.save(torch.export.export(model, (example,)), directory / "network-0.pt2")
    classes = [
        {"id": each.id, "name": each.name, "color": color}
        for each, color in zip(dataset.classes, class_colors(dataset.classes), strict=True)
    ]
    networks = [{"file": "network-0.pt2", "size": network.size}]
    frames = {digest for video in dataset.digests("train").values() for digest in video}
    _finish(directory, classes, networks, frames, probe)


def write_ensemble(exports: list[Path], directory: Path) -> None:
    infos = [ModelInfo.read(export) for export in exports]
    if any(info.classes != infos[0].classes for info in infos):
        raise InputError("these models have different classes. Ensemble models of one data set.")
    directory.mkdir(parents=True, exist_ok=True)
    networks: list[dict[str, Any]] = []
    for export in exports:
        description = json.loads((export / predictor.DESCRIPTION).read_bytes())
        for network in description["networks"]:
            file = f"network-{len(networks)}.pt2"
            shutil.copyfile(export / network["file"], directory / file)
            networks.append(network | {"file": file})
    frames = {digest for info in infos for digest in info.trained_frames}
    probe = [value for info in infos for value in info.probe]
    _finish(directory, description["classes"], networks, frames, probe)


def _finish(
    directory: Path,
    classes: list[dict[str, Any]],
    networks: list[dict[str, Any]],
    frames: set[str],
    probe: list[float],
) -> None:
    description = {"classes": classes, "networks": networks}
    (directory / predictor.DESCRIPTION).write_text(json.dumps(description, indent=2))
    shutil.copyfile(predictor.__file__, directory / "predictor.py")
    ModelInfo(
        classes=[each["name"] for each in classes],
        trained_frames=sorted(frames),
        requirements=["numpy", "pillow", "torch"],
        example=[{"image": predictor.encode_png(predictor.color_card((48, 32)))}],
        probe=probe,
    ).write(directory)
