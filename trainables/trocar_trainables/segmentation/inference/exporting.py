"""Writing a trained network, or an ensemble of exports, as an export."""

import copy
import inspect
import json
import os
import shutil
import subprocess
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from importlib.metadata import packages_distributions
from pathlib import Path, PurePath
from typing import Any

import torch
from pydantic_core import PydanticSerializationError, to_jsonable_python
from safetensors.torch import save
from torch import Tensor

from trocar_trainables.errors import InputError
from trocar_trainables.exports import ModelInfo
from trocar_trainables.segmentation.data.dataset import Dataset
from trocar_trainables.segmentation.inference import portable, predictor
from trocar_trainables.segmentation.inference.bundle import Bundle, bundle
from trocar_trainables.segmentation.inference.overlays import class_colors
from trocar_trainables.segmentation.models.network import Network
from trocar_trainables.segmentation.models.parent import Seen
from trocar_trainables.segmentation.params import Head

_REQUIREMENTS = {"numpy", "pillow", "pydantic", "safetensors", "timm", "torch"}
"""What `predictor.py` and the built-in networks import."""

_TROCAR = ("trocar", "trocar_spaces", "trocar_trainables")
_PROGRAM = """
import json, pathlib, runpy, sys
sys.modules.update(dict.fromkeys(sys.argv[1:]))
import numpy as np
expected = np.array(json.loads(pathlib.Path("model.json").read_bytes())["probe"])
try:
    probe = runpy.run_path("predictor.py")["Predictor"](pathlib.Path.cwd()).probe()
except ModuleNotFoundError as error:
    sys.exit(f"it imports {error.name}, which an export cannot hold")
except Exception as error:
    sys.exit(" ".join(f"{type(error).__name__}: {error}".split()))
if not np.allclose(probe, expected, rtol=0, atol=1e-3 * np.abs(expected).max(initial=1e-3)):
    sys.exit("rebuilt from its code and weights, it gives other outputs")
"""


@dataclass(frozen=True)
class Architecture:
    """What an export rebuilds a network from, and by which equal networks are recognised."""

    description: dict[str, Any]
    """The content of `portable.ARCHITECTURE`."""
    code: Bundle
    omitted: list[str]
    """The head's options that are left to their defaults, being paths or more than JSON holds."""


def describe_network(network: Network, head: Head, classes: int) -> Architecture:
    target, name = head.target, head.name
    if name in Head.built_in:
        name = f"{target.__module__}:{target.__name__}"
    module = name.partition(":")[0]
    code = bundle([portable.__name__, module])
    if module.partition(".")[0] in code.packages:
        name = f".{name}"
    parameters = inspect.signature(target).parameters
    options, omitted = {}, []
    for key, value in (head.model_extra or {}).items():
        # JSON would change a default without an annotation, such as a tuple.
        if repr(value) == repr(parameters[key].default):
            continue
        try:
            written = to_jsonable_python(value)
        except PydanticSerializationError:
            omitted.append(key)
            continue
        if _holds_path(written):
            omitted.append(key)
        else:
            options[key] = written
    layout = network.layout
    description = {
        "backbone": {"name": layout.name, "options": layout.options, "multiple": layout.multiple},
        "neck": network.neck_options,
        "head": {"name": name, "options": dict(sorted(options.items()))},
        "classes": classes,
        "size": network.size,
    }
    return Architecture(description, code, omitted)


def _holds_path(value: Any) -> bool:
    if isinstance(value, dict):
        value = [*value, *value.values()]
    if isinstance(value, list):
        return any(map(_holds_path, value))
    return isinstance(value, str) and PurePath(value).is_absolute()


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
    if fault := _fault_in_isolation(export, architecture.code.packages):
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


def _fault_in_isolation(export: Path, hidden: Iterable[str]) -> str | None:
    """Why the export does not give its probe's values in a process without trocar and `hidden`."""
    libraries = (path for path in sys.path if Path(path).name in ("site-packages", "dist-packages"))
    ended = subprocess.run(
        [sys.executable, "-B", "-P", "-c", _PROGRAM, *_TROCAR, *hidden],
        cwd=export,
        env=os.environ | {"PYTHONPATH": os.pathsep.join(libraries)},
        capture_output=True,
        text=True,
        errors="replace",
        check=False,
    )
    if not ended.returncode:
        return None
    return ended.stderr.strip().rpartition("\n")[2] or f"exit code {ended.returncode}"
