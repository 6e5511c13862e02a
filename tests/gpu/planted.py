"""Runs on the emulated card: faults that gpu-check must catch, and facts that only it can show."""

import os
import time
from functools import partial
from unittest import mock

import torch
import torch.nn.functional as F
from torch import nn
from torch.utils._python_dispatch import TorchDispatchMode

from benchmarks.gpu_check.cases import captioner, segmenter
from benchmarks.gpu_check.checks import kernel, train
from benchmarks.gpu_check.table import run_checks
from benchmarks.gpu_check.trials import Trial
from tests.gpu.emulation.card import MEMORY
from trocar_trainables.exports import ModelInfo, load_predictor
from trocar_trainables.runtime.recipe import best_device
from trocar_trainables.runtime.worker import MemoryGauge
from trocar_trainables.segmentation.metrics.iou import confusion_matrix
from trocar_trainables.segmentation.training.losses import Lovasz

FAULTS = {
    "nothing": lambda losses: losses * torch.tensor(2.0),
    "a CPU tensor": lambda losses: losses * torch.ones(losses.shape),
    "a CPU tensor, stacked": lambda losses: torch.stack([losses.mean(), torch.tensor(0.0)]),
    "item": lambda losses: losses / losses.max().item(),
    "a mask": lambda losses: losses[losses > 0],
    "a CPU index": lambda losses: losses[torch.tensor([0])],
    "a blocking upload": lambda losses: losses * torch.tensor([2.0], device=losses.device),
    "a read before its copy": lambda losses: losses * losses.to("cpu", non_blocking=True).sum(),
}


class Faulty(nn.Module):
    def __init__(self, fault: str) -> None:
        super().__init__()
        self.fault = FAULTS[fault]

    def forward(self, logits, labels):
        return self.fault(F.cross_entropy(logits, labels, reduction="none")).mean()


class Additions(TorchDispatchMode):
    """Notes the largest share of one `index_add_` that goes to a single address."""

    crowding = 0

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        if operator is torch.ops.aten.index_add_.default:
            self.crowding = args[2].cpu().bincount().max().item() / len(args[2])
        return operator(*args, **kwargs or {})


def histograms(scratch):
    """A confident network on frames that are nearly all one class, with a row that is ignored."""
    torch.manual_seed(0)
    labels = (torch.rand(4, 600, 256) < 0.02).long()
    logits = torch.randn(4, 2, 600, 256) + 16 * F.one_hot(labels).movedim(-1, 1)
    labels[:, 0] = 255
    for count in (Lovasz(), lambda scores, truth: confusion_matrix(scores.argmax(1), truth, 2)):
        with Additions() as on_cpu:
            expected = count(logits, labels)
        with Additions() as on_gpu:
            assert torch.equal(count(logits.cuda(), labels.cuda()).cpu(), expected)
        assert on_cpu.crowding > 0.4
        assert 0 < on_gpu.crowding < on_cpu.crowding / 50
    return "equal"


def memory(scratch):
    """Returns the MiB that the gauge adds for each epoch. Only the first has cuDNN's spike."""

    def allocate(mebibytes):
        return torch.empty(mebibytes << 20, dtype=torch.uint8, device="cuda")

    before, gauge = MemoryGauge().read(), MemoryGauge()
    allocate(900)
    batch = allocate(100)
    gauge.sample()
    del batch
    first = gauge.read()
    allocate(200)
    return " ".join(f"{(each - before) * MEMORY / 2**20:.0f}" for each in (first, gauge.read()))


def probe(scratch):
    """Returns how far the outputs that an export stores are from those that a CPU computes."""
    trial = Trial(captioner("tiny", extractor={"method": "frozen"}), scratch)
    trial.train(1)
    export = trial.export()
    stored = torch.tensor(ModelInfo.read(export).probe)
    return str((torch.tensor(load_predictor(export).probe()) - stored).abs().max().item())


def old_card(scratch):
    with (
        mock.patch("torch.cuda.get_device_capability", return_value=(7, 0)),
        mock.patch("torch.cuda.get_arch_list", return_value=["sm_100", "sm_75", "compute_120"]),
    ):
        return kernel(scratch)


def full_card(scratch):
    torch.cuda.set_per_process_memory_fraction(0)
    return kernel(scratch)


def devices(scratch):
    return " ".join(best_device(gpus) for gpus in (None, 0.5, 0))


def device_of_a_full_card(scratch):
    torch.cuda.set_per_process_memory_fraction(0)
    return best_device()


if __name__ == "__main__":
    # Imported before the checks fork, so that each failure does not cost the import again.
    import trocar_trainables.segmentation.pipeline  # noqa: F401

    losses = {name: {"name": "tests.gpu.planted:Faulty", "fault": name} for name in FAULTS}
    checks = {name: partial(train, segmenter("tiny", loss=loss)) for name, loss in losses.items()}
    checks |= {"crash": lambda scratch: os._exit(1), "old card": old_card, "full card": full_card}
    run_checks({"devices": devices}, 600)
    run_checks({"no room": device_of_a_full_card}, 600)
    run_checks(checks | {"histograms": histograms, "memory": memory, "probe": probe}, 2400)
    run_checks({"hang": lambda scratch: time.sleep(600), "after a hang": lambda scratch: "ran"}, 16)
