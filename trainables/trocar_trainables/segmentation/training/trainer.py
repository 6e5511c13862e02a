"""Training a network for one epoch at a time. The host waits for the device only at the end."""

import copy
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from trocar_trainables.pipeline import Context
from trocar_trainables.progress import progress
from trocar_trainables.segmentation.data.listing import IGNORED
from trocar_trainables.segmentation.inference.predictor import likeliest
from trocar_trainables.segmentation.metrics.iou import class_iou, confusion_matrix
from trocar_trainables.segmentation.models.network import Inputs, Network
from trocar_trainables.segmentation.params import SegmentationParams
from trocar_trainables.segmentation.training.batches import FrameBatches
from trocar_trainables.segmentation.training.optimizers import layers, parameter_groups
from trocar_trainables.segmentation.training.samplers import Counts
from trocar_trainables.training.precision import Precision
from trocar_trainables.training.seeds import derive_seed, seed_everything


class Average:
    """An exponential moving average (EMA) of a network's weights and batch norm's statistics."""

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


class Feedback:
    """Passes each batch's IoU on one step late, by when the device has finished computing it."""

    def __init__(self, observe: Callable[[NDArray[np.float64]], None]) -> None:
        self._observe = observe
        self._waiting: deque[tuple[Tensor, torch.cuda.Event | None]] = deque()

    def send(self, logits: Tensor, labels: Tensor) -> None:
        confusion = confusion_matrix(likeliest(logits), labels, logits.shape[1])
        copy = confusion.to("cpu", non_blocking=True)
        copied = torch.cuda.current_stream(logits.device).record_event() if logits.is_cuda else None
        self.flush()
        self._waiting.append((copy, copied))

    def flush(self) -> None:
        while self._waiting:
            confusion, copied = self._waiting.popleft()
            if copied is not None:
                copied.synchronize()
            self._observe(class_iou(confusion.numpy()))


class Trainer:
    """All of a training's state but the weights, which `network` must already hold.

    `pixels` counts the training pixels, frames × classes.
    """

    def __init__(
        self,
        network: Network,
        loss: nn.Module,
        precision: Precision,
        pixels: Counts,
        params: SegmentationParams,
        context: Context,
    ) -> None:
        self._network, self._loss, self._precision = network, loss, precision
        self._params, self._seed = params, context.seed
        factors = freeze_and_scale(network, params)
        groups = parameter_groups([network, loss], factors, params.weight_decay)
        self._factors = [factor for factor, _ in groups]
        self._optimizer = params.optimizer.build(
            params=[group for _, group in groups], lr=params.learning_rate
        )
        self._sampler = params.sampler.build(pixels=pixels, batch_size=params.batch_size)
        self._schedule = params.schedule.build(epochs=context.epochs)
        self._average = Average(network, params.ema) if params.ema else None
        self._usual_steps = len(pixels) // params.batch_size
        self._epoch = 0

    @property
    def result(self) -> Network:
        """The network that is scored and exported: the average, if one is kept."""
        return self._average.network if self._average else self._network

    def train_epoch(self, batches: FrameBatches) -> float:
        """Returns the mean loss."""
        seed_everything(self._seed, "epoch", self._epoch)
        drawing, varying = (
            np.random.default_rng(derive_seed(self._seed, purpose, self._epoch))
            for purpose in ("sampler", "augmentation")
        )
        observe = getattr(self._sampler, "observe", None)
        feedback = Feedback(observe) if observe else None
        # A sampler that adapts must draw as training goes, so its steps cannot be counted ahead.
        draws: Iterable[Sequence[int]] = self._sampler.batches(drawing)
        steps = self._usual_steps if feedback else len(draws := list(draws))
        self._enter_training_mode()
        values = []
        rates = self._rates(steps)
        drawn = progress(batches.training(draws, varying), "Training on batches", steps)
        for step, (inputs, labels) in enumerate(drawn):
            for group, factor in zip(self._optimizer.param_groups, self._factors, strict=True):
                group["lr"] = rates[min(step, steps - 1)] * factor
            value = self._batch_loss(inputs, labels, feedback)
            self._precision.optimizer_step(value, self._optimizer)
            if self._average:
                self._average.update()
            values.append(value.detach())
        if feedback:
            feedback.flush()
        self._optimizer.zero_grad(set_to_none=True)
        self._epoch += 1
        return torch.stack(values).mean().item()

    def state_dict(self) -> dict[str, Any]:
        state = {name: part.state_dict() for name, part in self._stateful().items()}
        return state | {"epoch": self._epoch}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for name, part in self._stateful().items():
            part.load_state_dict(state[name])
        self._epoch = state["epoch"]

    def _batch_loss(self, inputs: Inputs, labels: Tensor, feedback: Feedback | None) -> Tensor:
        network, at_head = self._network, self._params.loss_resolution == "head"
        with self._precision.autocast():
            outputs = network.head_logits(inputs) if at_head else network(inputs)
        main, *auxiliary = (
            (logits, network.labels_at(logits, labels, IGNORED) if at_head else labels)
            for logits in outputs
        )
        value: Tensor = self._loss(*main)
        if auxiliary:
            weight = getattr(network.head, "auxiliary_weight", 1.0)
            value = value + weight * sum(self._loss(*pair) for pair in auxiliary)
        if feedback:
            feedback.send(main[0].detach(), main[1])
        return value

    def _stateful(self) -> dict[str, Any]:
        parts = {
            "loss": self._loss,
            "optimizer": self._optimizer,
            "precision": self._precision,
            "sampler": self._sampler,
            "schedule": self._schedule,
            "average": self._average,
        }
        return {name: part for name, part in parts.items() if hasattr(part, "state_dict")}

    def _enter_training_mode(self) -> None:
        self._network.train()
        self._loss.train()
        # A frozen batch norm keeps its statistics, as well as its weights.
        for layer in self._network.backbone.modules() if self._network.backbone else ():
            if hasattr(layer, "running_mean") and not any(
                p.requires_grad for p in layer.parameters()
            ):
                layer.train(self._params.freeze == 0)

    def _rates(self, steps: int) -> list[float]:
        """The learning rate at each step of this epoch."""
        times = self._epoch + np.arange(steps) / steps
        if getattr(self._schedule, "per_step", False):
            factors = np.array([self._schedule(time) for time in times.tolist()])
        else:
            factors = np.full(steps, self._schedule(self._epoch))
        if warmup := self._params.warmup:
            factors = factors * np.minimum(1, (times + 1 / steps) / warmup)
        rates: list[float] = (self._params.learning_rate * factors).tolist()
        return rates


def freeze_and_scale(network: Network, params: SegmentationParams) -> dict[nn.Parameter, float]:
    """Freeze the backbone's first layers, and give its parameters' factors on the learning rate."""
    found = layers(network.backbone) if network.backbone else []
    for layer in found[: round(params.freeze * len(found))]:
        for parameter in layer:
            parameter.requires_grad_(False)
    return {
        parameter: params.backbone_rate * params.layer_decay**depth
        for depth, layer in enumerate(reversed(found))
        for parameter in layer
    }
