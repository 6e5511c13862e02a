"""Writing a trained network, or an ensemble of exports, as an export."""

import copy
import json
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.metadata import packages_distributions
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import save
from torch import Tensor

from trocar_trainables.errors import InputError
from trocar_trainables.exports import ModelInfo
from trocar_trainables.segmentation.data.dataset import Dataset
from trocar_trainables.segmentation.inference import portable, predictor
from trocar_trainables.segmentation.inference.architecture import Architecture, describe_network
from trocar_trainables.segmentation.inference.isolation import fault_in_isolation
from trocar_trainables.segmentation.inference.overlays import class_colors
from trocar_trainables.segmentation.models.network import Network
from trocar_trainables.segmentation.models.parent import Seen
from trocar_trainables.segmentation.params import Head

_REQUIREMENTS = {"numpy", "pillow", "pydantic", "safetensors", "timm", "torch"}
"""What `predictor.py` and the built-in networks import."""


@contextmanager
def one_thread() -> Iterator[None]:
    """Run PyTorch's CPU operations on the calling thread alone."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(threads)


def write_export(
    network: Network, head: Head, dataset: Dataset, inherited: Seen, directory: Path
) -> None:
    """`inherited` is what the model that training started from had been trained on."""
    network = copy.deepcopy(network).cpu()
    architecture = describe_network(network, head, len(dataset.classes))
    _write_network(network, architecture, directory / "network-0")
    # The number of threads changes the last digits, and with them the export's bytes.
    with one_thread():
        probe = predictor.probe_network(portable.FromFrames(network), network.size)
    classes = [
        {"id": each.id, "name": each.name, "color": color}
        for each, color in zip(dataset.classes, class_colors(dataset.classes), strict=True)
    ]
    networks = [{"folder": "network-0", "loader": portable.__name__, "size": network.size}]
    frames = {digest for video in dataset.digests("train").values() for digest in video}
    requirements = _REQUIREMENTS | _distributions(architecture.code.libraries - _REQUIREMENTS)
    description = {"classes": classes, "networks": networks, "frame_bits": dataset.encoding.bits}
    seen = Seen(frames=[*frames, *inherited["frames"]], videos=inherited["videos"])
    _finish(directory, description, seen, requirements, probe)
    if head.name not in Head.built_in:
        _check_own_head(head, architecture, directory)


def write_ensemble(exports: list[Path], directory: Path) -> None:
    infos = [ModelInfo.read(export) for export in exports]
    if any(info.classes != infos[0].classes for info in infos):
        raise InputError("these models have different classes. Ensemble models of one data set.")
    if any(info.format == 1 for info in infos):
        raise InputError("a model of export format 1 cannot join an ensemble. Export it again.")
    networks: list[dict[str, Any]] = []
    for export in exports:
        description = json.loads((export / predictor.DESCRIPTION).read_bytes())
        for network in description["networks"]:
            folder = f"network-{len(networks)}"
            shutil.copytree(
                export / network["folder"],
                directory / folder,
                ignore=shutil.ignore_patterns("__pycache__"),
                dirs_exist_ok=True,
            )
            networks.append(network | {"folder": folder})
    seen = Seen(
        frames=[digest for info in infos for digest in info.trained_frames],
        videos=[name for info in infos for name in info.trained_videos],
    )
    requirements = {name for info in infos for name in info.requirements}
    probe = [value for info in infos for value in info.probe]
    _finish(directory, description | {"networks": networks}, seen, requirements, probe)


def _write_network(network: Network, architecture: Architecture, folder: Path) -> None:
    state = network.state_dict() | portable.unsaved_buffers(network)
    if others := [name for name, each in state.items() if not isinstance(each, Tensor)]:
        raise InputError(
            f"params.head: {others[0]} is not a tensor, and an export stores only tensors. Have "
            "`get_extra_state` return one."
        )
    architecture.code.write(folder)
    (folder / portable.ARCHITECTURE).write_text(json.dumps(architecture.description, indent=2))
    # safetensors takes neither channels-last tensors nor ones that share memory.
    own = {name: each.clone(memory_format=torch.contiguous_format) for name, each in state.items()}
    (folder / portable.WEIGHTS).write_bytes(save(own))


def _distributions(libraries: set[str]) -> set[str]:
    """What installs these top-level modules. One that is not installed is an optional import."""
    known = packages_distributions() if libraries else {}
    return {name.lower() for each in libraries for name in known.get(each, ())}


def _check_own_head(head: Head, architecture: Architecture, export: Path) -> None:
    if fault := fault_in_isolation(export, architecture.code.packages):
        omitted = ", ".join(f"params.head.{option}" for option in architecture.omitted)
        raise InputError(
            f"params.head: {head.name} cannot be exported: {fault}. An export holds the modules "
            "that `import` statements reach, and the head's options, parameters and buffers. Keep "
            "any other tensor that it needs with `register_buffer(..., persistent=False)`, and "
            "let it build without the `trocar` package and without reading files."
            + f" No path or object is stored, so it must also build without {omitted}."
            * bool(omitted)
        )


def _finish(
    directory: Path,
    description: dict[str, Any],
    seen: Seen,
    requirements: set[str],
    probe: list[float],
) -> None:
    (directory / predictor.DESCRIPTION).write_text(json.dumps(description, indent=2))
    shutil.copyfile(predictor.__file__, directory / "predictor.py")
    ModelInfo(
        classes=[each["name"] for each in description["classes"]],
        trained_frames=sorted(set(seen["frames"])),
        trained_videos=sorted(set(seen["videos"])),
        requirements=sorted(requirements),
        example=[{"image": predictor.encode_png(predictor.color_card((48, 32)))}],
        probe=probe,
    ).write(directory)
