"""Writing an export as ONNX."""

import importlib.util
import json
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor, nn

from trocar_trainables.errors import InputError
from trocar_trainables.exports import load_predictor
from trocar_trainables.segmentation.inference.predictor import color_card, scale_frame, scale_logits
from trocar_trainables.storage.files import write_atomically
from trocar_trainables.training.devices import confined_to

_TOLERANCE = 1e-3
"""The largest difference between the two runtimes' probabilities."""


class _Graph(nn.Module):
    """What `Predictor.segment` does, up to the probabilities, in operators that ONNX has."""

    def __init__(self, networks: list[nn.Module], sizes: list[list[int]]) -> None:
        super().__init__()
        self.networks, self._sizes = nn.ModuleList(networks), sizes
        self.training = False  # The networks of a format-1 export refuse `eval()`.

    def forward(self, frame: Tensor) -> Tensor:
        members = [
            F.interpolate(network(_scale(frame, size)), frame.shape[1:3], mode="bilinear")
            for network, size in zip(self.networks, self._sizes, strict=True)
        ]
        return torch.stack([logits.softmax(dim=1) for logits in members]).mean(0)


def _scale(frames: Tensor, size: Sequence[int]) -> Tensor:
    """As Pillow scales a frame: antialiased, across and then down, and rounded after each pass."""
    images = frames.permute(0, 3, 1, 2).float()
    for height in (frames.shape[1], size[1]):
        images = F.interpolate(images, (height, size[0]), mode="bilinear", antialias=True)
        # Halves are common, and must go up although a sum in floats may fall just short of one.
        images = (images + 0.501).floor()
    return images.permute(0, 2, 3, 1).to(torch.uint8)


@confined_to("cpu")
def write_onnx(export: Path, file: Path) -> None:
    """From `frame`, uint8 N × H × W × RGB, to `probabilities`, N × classes × H × W."""
    if not all(map(importlib.util.find_spec, ("onnx", "onnxruntime", "onnxscript"))):
        raise InputError("ONNX export needs `pip install onnx onnxruntime onnxscript`.")
    predictor = load_predictor(export)
    content = None
    # The networks of a format-1 export, and some heads of a user's, take one frame at a time.
    with suppress(RuntimeError):
        content = _convert(predictor, any_batch=True)
    content = content or _convert(predictor, any_batch=False)
    file.parent.mkdir(parents=True, exist_ok=True)
    write_atomically(file, content)


def _convert(predictor: Any, any_batch: bool) -> bytes:
    """Raises `RuntimeError` unless ONNX Runtime then gives what the predictor does."""
    import onnxruntime

    width, height = predictor.sizes[0]
    large = color_card((2 * width, 2 * height))
    program = torch.onnx.export(
        _Graph(predictor.networks, predictor.sizes),
        (torch.from_numpy(np.stack([large] * (2 if any_batch else 1))),),
        input_names=["frame"],
        output_names=["probabilities"],
        dynamic_shapes=[({0: "batch"} if any_batch else {}) | {1: "height", 2: "width"}],
        verbose=False,
    )
    assert program is not None
    program.model.metadata_props["classes"] = json.dumps(predictor.classes)
    program.model.metadata_props["resolution"] = json.dumps([width, height])
    for node in program.model.graph.all_nodes():
        node.metadata_props.clear()  # They hold stack traces, with this machine's paths.
    content: bytes = program.model_proto.SerializeToString()

    session = onnxruntime.InferenceSession(content, providers=["CPUExecutionProvider"])
    if any_batch and session.get_inputs()[0].shape[0] != "batch":
        raise RuntimeError("the batch size is fixed.")
    # Scaling by an uneven factor leaves a few pixels one level apart from Pillow's.
    tolerance = _TOLERANCE * (1 if all(s == predictor.sizes[0] for s in predictor.sizes) else 20)
    shape = 3 if any_batch else 1, height, width, 3
    for frames in (large[None], np.random.default_rng(0).integers(0, 256, shape, np.uint8)):
        expected = np.stack([_probabilities(predictor, frame) for frame in frames])
        gap = np.abs(session.run(None, {"frame": frames})[0] - expected).max()
        if not gap <= tolerance:
            raise RuntimeError(f"ONNX and PyTorch differ by {gap:.2g}, so nothing was written.")
    return content


@torch.no_grad()
def _probabilities(predictor: Any, frame: NDArray[np.uint8]) -> NDArray[np.float32]:
    members = [
        scale_logits(network(torch.from_numpy(scale_frame(frame, size))[None])[0], frame.shape[:2])
        for network, size in zip(predictor.networks, predictor.sizes, strict=True)
    ]
    return torch.stack(members).softmax(dim=1).mean(0).numpy()
