"""Optimisers, and each parameter's share of the learning rate and of the weight decay."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Annotated, Any

import torch
from pydantic import Field
from torch import nn

from trocar_trainables.settings import Component
from trocar_trainables.training.precision import start_momentum

Groups = list[dict[str, Any]]
Momentum = Annotated[float, Field(ge=0, lt=1)]

_EMBEDDINGS = ("pos_embed", "cls_token", "reg_token")


class Adam(torch.optim.Adam):
    def __init__(self, params: Groups) -> None:
        super().__init__(params, fused=True)


class AdamW(torch.optim.AdamW):
    def __init__(self, params: Groups) -> None:
        super().__init__(params, fused=True)


class SGD(torch.optim.SGD):
    def __init__(self, params: Groups, momentum: Momentum = 0.9) -> None:
        super().__init__(params, momentum=momentum, fused=True)
        start_momentum(self)


class Optimizer(Component):
    kind = "optimizer"
    built_in = {"adam": Adam, "adamw": AdamW, "sgd": SGD}
    supplied = ("params", "lr", "weight_decay")


def layers(backbone: nn.Module) -> list[list[nn.Parameter]]:
    """A backbone's parameters by layer, from the input up.

    A layer is a numbered block, such as `blocks.3` or `layer2.0`. What comes before the first block
    is one more layer, and anything else belongs to the block before it.
    """
    found: dict[str, list[nn.Parameter]] = defaultdict(list)
    layer = "stem"
    for name, module in backbone.named_modules():
        is_block = name.rpartition(".")[2].isdigit() and any(True for _ in module.children())
        if is_block and not name.startswith(f"{layer}."):
            layer = name
        found[layer] += module.parameters(recurse=False)
    return [parameters for parameters in found.values() if parameters]


def parameter_groups(
    parts: Iterable[nn.Module], factors: dict[nn.Parameter, float], weight_decay: float
) -> list[tuple[float, dict[str, Any]]]:
    """The optimiser's groups, each with its factor on the learning rate.

    `factors` holds those that are not 1. Biases, normalisation layers and embeddings do not decay.
    """
    groups: dict[tuple[float, float], list[nn.Parameter]] = defaultdict(list)
    for part in parts:
        for name, parameter in part.named_parameters():
            decays = weight_decay and parameter.dim() > 1 and not name.endswith(_EMBEDDINGS)
            groups[factors.get(parameter, 1), weight_decay if decays else 0].append(parameter)
    return [
        (factor, {"params": members, "weight_decay": decay})
        for (factor, decay), members in groups.items()
    ]
