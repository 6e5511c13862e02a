"""Starting a training from an exported model, perhaps with other classes or another resolution."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TypedDict

import torch
from timm.layers.pos_embed import resample_abs_pos_embed
from torch import Tensor

from trocar_trainables.errors import InputError
from trocar_trainables.exports import ModelInfo, load_predictor
from trocar_trainables.segmentation.data.listing import folded
from trocar_trainables.segmentation.inference.predictor import DESCRIPTION
from trocar_trainables.segmentation.models.backbones import Backbone
from trocar_trainables.segmentation.models.network import Network

State = dict[str, Tensor]
_POSITIONS = "model.model.pos_embed"


class Seen(TypedDict):
    """What a model was trained on, as `ModelInfo` gives it."""

    frames: list[str]
    videos: list[str]


class Parent:
    """An export that training starts from. Of an ensemble, the first member that fits is used."""

    def __init__(self, export: Path) -> None:
        self._info = ModelInfo.read(export)
        predictor = load_predictor(export)
        self._members = [
            (_part(network.state_dict(), "network."), size)
            for network, size in zip(predictor.networks, predictor.sizes, strict=True)
        ]

    @staticmethod
    def at(weights: str | Path) -> "Parent | None":
        """None unless `weights` is a folder. Raises `InputError` unless that is such an export."""
        if not (isinstance(weights, Path) and weights.is_dir()):
            return None
        if not (weights / DESCRIPTION).exists():
            raise InputError(
                f"params.weights: {weights} is not a segmentation model. Give a weights file, or a "
                "model that this pipeline trained."
            )
        return Parent(weights)

    @property
    def seen(self) -> Seen:
        return Seen(frames=self._info.trained_frames, videos=self._info.trained_videos)

    def fill_backbone(self, backbone: Backbone) -> None:
        for state, size in self._members:
            given = _part(state, "backbone.")
            backbone.match_activations(given)
            _resize_positions(given, size, backbone)
            if _shapes(given) == _shapes(backbone.state_dict()):
                backbone.load_state_dict(given)
                return
        raise InputError(
            f"params.weights: the model's backbone is not a {backbone.layout.name}. Set "
            "params.backbone as it was when that model was trained; its model card lists it."
        )

    def fill_decoder(self, network: Network, names: Sequence[str], wider: Network) -> bool:
        """Copy the neck and the head, and return False if the parent's are of another shape.

        Args:
            network: Its classes that the parent lacks keep their initial weights.
            names: Its classes.
            wider: The same network with one more class, which shows the axes that are classes.
        """
        own, known = _decoder(network.state_dict()), list(map(folded, self._info.classes))
        names = list(map(folded, names))
        grown = _shapes(_decoder(wider.state_dict()))
        class_axes = {
            key: [axis for axis, length in enumerate(each.shape) if length != grown[key][axis]]
            for key, each in own.items()
        }
        expected = {
            key: tuple(len(known) if i in class_axes[key] else n for i, n in enumerate(each.shape))
            for key, each in own.items()
        }
        members = (_decoder(state) for state, _ in self._members)
        given = next((state for state in members if _shapes(state) == expected), None)
        if given is None:
            return False
        shared = [name for name in names if name in known]
        for key, tensor in own.items():
            target = _rows(tensor, class_axes[key], [names.index(name) for name in shared])
            source = _rows(given[key], class_axes[key], [known.index(name) for name in shared])
            tensor[target] = given[key][source].to(tensor.device)
        return True


def _part(state: Mapping[str, Tensor], prefix: str) -> State:
    return {key.removeprefix(prefix): each for key, each in state.items() if key.startswith(prefix)}


def _decoder(state: Mapping[str, Tensor]) -> State:
    return {key: each for key, each in state.items() if not key.startswith("backbone.")}


def _shapes(state: Mapping[str, Tensor]) -> dict[str, tuple[int, ...]]:
    return {key: tuple(each.shape) for key, each in state.items()}


def _rows(tensor: Tensor, axes: list[int], rows: list[int]) -> tuple[Tensor, ...]:
    """An index that takes `rows` along `axes`, and everything along the other axes."""
    ranges = [
        torch.tensor(rows, dtype=torch.long) if axis in axes else torch.arange(length)
        for axis, length in enumerate(tensor.shape)
    ]
    return torch.meshgrid(*ranges, indexing="ij") if ranges else ()


def _resize_positions(given: State, size: Sequence[int], backbone: Backbone) -> None:
    """Fit a transformer's position embedding, trained on images of `size`, to this backbone."""
    if _POSITIONS not in given or _POSITIONS not in backbone.state_dict():
        return
    model, patch = backbone.model.model, backbone.layout.strides[0]
    new, old = list(model.patch_embed.grid_size), [-(-side // patch) for side in size[::-1]]
    prefix = model.pos_embed.shape[1] - new[0] * new[1]
    if old != new and given[_POSITIONS].shape[1] == prefix + old[0] * old[1]:
        given[_POSITIONS] = resample_abs_pos_embed(given[_POSITIONS], new, old, prefix)
