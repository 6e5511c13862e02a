"""The fastest arithmetic that a device offers without changing what is learnt."""

from collections.abc import Iterable
from typing import Any, Literal

import torch
from torch import nn

CpuPrecision = Literal["fp32", "bf16"]


def fastest_cpu_precision() -> CpuPrecision:
    """bf16 where this processor has instructions for it. Elsewhere it is far slower than fp32."""
    features = torch.cpu.get_capabilities()
    return "bf16" if features.get("avx512_bf16") or features.get("amx_bf16") else "fp32"


class Precision:
    """bf16 on GPUs that have it, fp16 with loss scaling on older ones, and `on_cpu` on a CPU."""

    def __init__(self, device: torch.device, on_cpu: CpuPrecision = "fp32") -> None:
        self._device = device
        if device.type != "cuda":
            self.dtype = torch.bfloat16 if on_cpu == "bf16" else torch.float32
        elif torch.cuda.is_bf16_supported(including_emulation=False):
            self.dtype = torch.bfloat16
        else:
            self.dtype = torch.float16
        self._scaler = torch.amp.GradScaler(device.type, enabled=self.dtype == torch.float16)

    def autocast(self) -> torch.autocast:
        if self.dtype == torch.float32:
            return torch.autocast(self._device.type, enabled=False)
        return torch.autocast(self._device.type, self.dtype)

    def optimizer_step(self, loss: torch.Tensor, optimizer: torch.optim.Optimizer) -> None:
        """Compute the gradients of `loss`, and update the weights once."""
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


def start_momentum(optimizer: torch.optim.SGD) -> None:
    """If fp16 overflows in the first step, fused SGD leaves its own new buffers uninitialised."""
    for group in optimizer.param_groups:
        for parameter in group["params"]:
            if group["momentum"] and parameter.requires_grad:
                optimizer.state[parameter]["momentum_buffer"] = torch.zeros_like(parameter)
