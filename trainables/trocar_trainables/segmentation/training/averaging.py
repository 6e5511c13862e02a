"""An exponential moving average (EMA) of a network's weights."""

import copy
from typing import Any

import torch

from trocar_trainables.segmentation.models.network import Network


class Average:
    """A copy of a network that follows it slowly. Batch norm's statistics are averaged too."""

    def __init__(self, network: Network, decay: float) -> None:
        self.network = copy.deepcopy(network).requires_grad_(False)
        self._decay, self._steps = decay, 0
        self._followed, self._own = (
            [each for each in module.state_dict().values() if each.is_floating_point()]
            for module in (network, self.network)
        )

    def update(self) -> None:
        self._steps += 1
        # Early on the decay is lower, or the initial weights would linger in a short training.
        decay = min(self._decay, self._steps / (self._steps + 9))
        torch.optim.swa_utils.get_ema_multi_avg_fn(decay)(self._own, self._followed, None)

    def state_dict(self) -> dict[str, Any]:
        return {"network": self.network.state_dict(), "steps": self._steps}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.network.load_state_dict(state["network"])
        self._steps = state["steps"]
