"""Rebuilding a network from its folder in an export, which holds a copy of this module."""

import importlib
import inspect
import json
from functools import partial
from pathlib import Path
from typing import Any, get_type_hints

import torch
from pydantic import TypeAdapter
from safetensors.torch import load_file
from torch import Tensor, nn

from trocar_trainables.segmentation.models.backbones import Backbone
from trocar_trainables.segmentation.models.network import Network, encode, to_images

ARCHITECTURE = "network.json"
"""Gives the `backbone`, the `neck`, the `head`, the number of `classes` and the `size`."""
WEIGHTS = "weights.safetensors"


class FromFrames(nn.Module):
    """From uint8 frames, N × H × W × RGB, to logits."""

    def __init__(self, network: Network) -> None:
        super().__init__()
        self.network = network
        self.eval().requires_grad_(False)

    def forward(self, frames: Tensor) -> Tensor:
        return self.decode(self.encode(frames))

    def encode(self, frames: Tensor) -> list[Tensor]:
        assert self.network.backbone is not None
        return encode(self.network.backbone, to_images(frames))

    def decode(self, features: list[Tensor]) -> Tensor:
        logits: Tensor = self.network(features)[0]
        return logits

    def encodes_as(self, other: "FromFrames") -> bool:
        """Whether both give the same features, as networks on one frozen backbone do."""
        ours, theirs = (
            each.network.get_submodule("backbone").state_dict() for each in (self, other)
        )
        # Each network has its own copy of the class `Layout`.
        shapes = [(vars(each.network.layout), each.network.size) for each in (self, other)]
        return (shapes[0], ours.keys()) == (shapes[1], theirs.keys()) and all(
            torch.equal(ours[name], theirs[name]) for name in ours
        )


def load_network(folder: Path, package: str) -> FromFrames:
    """`package` is the name under which the modules in `folder` are imported."""
    architecture = json.loads((folder / ARCHITECTURE).read_bytes())
    # The initial weights are thrown away, and should not use up the caller's random numbers.
    with torch.random.fork_rng(devices=[]):
        backbone = Backbone(**architecture["backbone"])
        head = partial(
            _build_head, package, **architecture["head"], classes=architecture["classes"]
        )
        size = tuple(architecture["size"])
        network = Network(backbone, backbone.layout, architecture["neck"], head, size)
    weights = load_file(folder / WEIGHTS)
    for name in unsaved_buffers(network).keys() & weights.keys():
        owner, _, buffer = name.rpartition(".")
        setattr(network.get_submodule(owner), buffer, weights.pop(name).clone())
    network.load_state_dict(weights)
    network.to(memory_format=torch.channels_last)
    return FromFrames(network)


def unsaved_buffers(network: Network) -> dict[str, Tensor]:
    """The head's buffers that `state_dict` leaves out. They may have been drawn at random."""
    saved = network.state_dict()
    return {name: each for name, each in network.head.named_buffers("head") if name not in saved}


def _build_head(package: str, name: str, options: dict[str, Any], **supplied: Any) -> Any:
    """`name` is `module:Class`. It starts with a dot if the module is in the export."""
    module, _, attributes = name.partition(":")
    target: Any = importlib.import_module(module, package)
    for attribute in attributes.split("."):
        target = getattr(target, attribute)
    wanted, hints = inspect.signature(target).parameters, get_type_hints(target.__init__)
    # The annotations turn JSON's lists and mappings back into tuples, enums and models.
    return target(
        **{key: value for key, value in supplied.items() if key in wanted},
        **{key: TypeAdapter(hints.get(key, Any)).validate_python(options[key]) for key in options},
    )
