"""Writing an export as ONNX."""

import importlib.util
import json
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from trocar_trainables.errors import InputError
from trocar_trainables.exports import load_predictor
from trocar_trainables.segmentation.inference.predictor import color_card
from trocar_trainables.support.files import write_atomically

_TOLERANCE = 1e-3
"""The largest difference between the two runtimes' probabilities."""


class _MeanSoftmax(nn.Module):
    def __init__(self, networks: list[nn.Module]) -> None:
        super().__init__()
        self.networks = nn.ModuleList(networks)
        self.training = False  # The networks of a format-1 export refuse `eval()`.

    def forward(self, frame: Tensor) -> Tensor:
        return torch.stack([network(frame).softmax(dim=1) for network in self.networks]).mean(0)


def write_onnx(export: Path, file: Path) -> None:
    """From `frame`, uint8 1 × H × W × RGB, to `probabilities`, 1 × classes × H × W."""
    if not all(map(importlib.util.find_spec, ("onnx", "onnxruntime", "onnxscript"))):
        raise InputError("ONNX export needs `pip install onnx onnxruntime onnxscript`.")
    import onnxruntime

    predictor = load_predictor(export)
    if any(size != predictor.sizes[0] for size in predictor.sizes):
        raise InputError(
            "this ensemble's members have different resolutions, and an ONNX file takes one. "
            "Promote and export the members one by one."
        )
    model = _MeanSoftmax(predictor.networks)
    card = color_card(predictor.sizes[0])[None]
    program = torch.onnx.export(
        model,
        (torch.from_numpy(card),),
        input_names=["frame"],
        output_names=["probabilities"],
        verbose=False,
    )
    assert program is not None
    program.model.metadata_props["classes"] = json.dumps(predictor.classes)
    for node in program.model.graph.all_nodes():
        node.metadata_props.clear()  # They hold stack traces, with this machine's paths.
    content = program.model_proto.SerializeToString()

    session = onnxruntime.InferenceSession(content, providers=["CPUExecutionProvider"])
    for frame in (card, np.random.default_rng(0).integers(0, 256, card.shape, np.uint8)):
        with torch.no_grad():
            expected = model(torch.from_numpy(frame)).numpy()
        gap = np.abs(session.run(None, {"frame": frame})[0] - expected).max()
        if not gap <= _TOLERANCE:
            raise RuntimeError(f"ONNX and PyTorch differ by {gap:.2g}, so {file} was not written.")
    file.parent.mkdir(parents=True, exist_ok=True)
    write_atomically(file, content)
