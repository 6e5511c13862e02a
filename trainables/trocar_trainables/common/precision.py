"""The fastest arithmetic that a device offers without changing what is learnt."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import nn


class Precision:
    """bf16 on GPUs that have it, fp16 with loss scaling on older ones, and fp32 on a CPU."""

    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._reduced = device.type == "cuda"
        half = self._reduced and not torch.cuda.is_bf16_supported(including_emulation=False)
        self._dtype = torch.float16 if half else torch.bfloat16
        self._scaler = torch.amp.GradScaler(device.type, enabled=half)

    def autocast(self) -> torch.autocast:
        return torch.autocast(self._device.type, self._dtype, enabled=self._reduced)

    def optimizer_step(self, loss: torch.Tensor, optimizer: torch.optim.Optimizer) -> None:
        """One optimiser step on `loss`."""
        optimizer.zero_grad(set_to_none=True)
        self._scaler.scale(loss).backward()
        self._scaler.step(optimizer)
        self._scaler.update()

    def state_dict(self) -> dict[str, Any]:
        return self._scaler.state_dict()

    def load_state_dict(self, state: dict[str, Any]) -> None:
        # A trial may move between cards, and one that needs no scaling saves no state.
        if state:
            self._scaler.load_state_dict(state)


def fused_adam(parameters: Iterable[nn.Parameter], **settings: Any) -> torch.optim.Adam:
    return torch.optim.Adam(parameters, fused=True, **settings)
