"""Reading a backbone's tensors from a weights file, in the layouts that their authors publish."""

import pickle
import re
import zipfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor

from trocar_trainables.errors import InputError

_NESTING = ("classy_state_dict", "base_model", "teacher", "state_dict", "model", "trunk")
"""The keys under which VISSL, DINO, MoCo and MAE checkpoints hold the network."""
_WRAPPERS = re.compile(r"^(module\.)?(encoder_q\.|base_encoder\.|backbone\.|_feature_blocks\.)?")
"""DataParallel's prefix, then those of MoCo v2, MoCo v3, DINO and VISSL."""
_CONVNEXT_BLOCK = {
    "block.0": "conv_dw",
    "block.2": "norm",
    "block.3": "mlp.fc1",
    "block.5": "mlp.fc2",
    "layer_scale": "gamma",
}
"""From torchvision's names to timm's."""


@dataclass(frozen=True)
class WeightsFile:
    path: Path
    tensors: dict[str, Tensor]
    """Without the prefixes of wrappers."""
    nesting: tuple[str, ...]
    """The keys that led to the tensors, outermost first."""

    @staticmethod
    def read(path: Path) -> "WeightsFile":
        """Raises `InputError` if the file is missing or damaged. It never runs the file's code."""
        content, nesting = _load(path), []
        while key := next((key for key in _NESTING if isinstance(content.get(key), dict)), None):
            content = content[key]
            nesting.append(key)
        tensors = {
            _WRAPPERS.sub("", str(key)): each
            for key, each in content.items()
            if isinstance(each, Tensor)
        }
        if "features.1.0.layer_scale" in tensors:
            tensors = {_timm_convnext_name(key): each for key, each in tensors.items()}
        return WeightsFile(path, tensors, tuple(nesting))


class _Skipped:
    """Stands in for each class or function that a checkpoint names, such as its `args`."""

    def __init__(self, *arguments: Any) -> None: ...

    def __setstate__(self, state: Any) -> None: ...


def _load(path: Path) -> dict[Any, Any]:
    try:
        if path.suffix.lower() == ".safetensors":
            return load_file(path)
        names = []
        if zipfile.is_zipfile(path):
            names = torch.serialization.get_unsafe_globals_in_checkpoint(path)
        with torch.serialization.safe_globals([(_Skipped, name) for name in names]):
            content = torch.load(path, map_location="cpu", weights_only=True)
    except FileNotFoundError:
        raise InputError(
            f"{path}: no such file. Set `weights` to imagenet, none or a file."
        ) from None
    except (
        OSError,
        EOFError,
        LookupError,
        RuntimeError,
        ValueError,
        SafetensorError,
        pickle.PickleError,
    ):
        content = None
    if not isinstance(content, dict):
        raise InputError(
            f"{path}: not a whole file of plain tensors; anything else could run code when "
            "loaded. Save the model's state_dict alone, or as safetensors."
        )
    return content


def _timm_convnext_name(key: str) -> str:
    """torchvision numbers the stem 0, the stages 1, 3, 5 and 7, and the downsampling between."""
    match key.split(".", 3):
        case ["features", "0", *rest]:
            return ".".join(["stem", *rest])
        case ["features", number, layer, rest] if int(number) % 2 == 0:
            return f"stages.{int(number) // 2}.downsample.{layer}.{rest}"
        case ["features", number, block, rest]:
            for theirs, ours in _CONVNEXT_BLOCK.items():
                rest = rest.replace(theirs, ours)
            return f"stages.{int(number) // 2}.blocks.{block}.{rest}"
    return key.replace("classifier.0.", "head.norm.")
