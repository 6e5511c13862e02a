"""timm's backbones by name, and the weights that they start from."""

import difflib
import pickle
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any, Literal

import timm
import torch
from huggingface_hub import try_to_load_from_cache
from pydantic import AfterValidator, Field
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor, nn

from trocar_trainables.errors import InputError
from trocar_trainables.support.wording import counted, suggest

# DataParallel's prefix, and the query encoders of MoCo v2 and v3.
_WRAPPERS = re.compile(r"^(module\.)?(encoder_q\.|base_encoder\.)?")


def _known_to_timm(name: str) -> str:
    model = name.partition(".")[0]
    if not timm.is_model(model):
        close = difflib.get_close_matches(model, timm.list_models(), n=1)
        hint = suggest(model, close) if close else "see timm.list_models()."
        raise ValueError(f"timm has no model {name!r}: {hint}")
    tagged = timm.models.get_arch_pretrained_cfgs(model)
    if name != model and name not in tagged:
        raise ValueError(f"timm has no weights {name!r}: {suggest(name, tagged)}")
    return name


BackboneName = Annotated[str, AfterValidator(_known_to_timm)]
Weights = Annotated[Literal["imagenet", "none"] | Path, Field(union_mode="left_to_right")]


def with_weights_tag(name: str) -> str:
    """Both papers use torchvision's ImageNet weights, which are not timm's default."""
    tagged = f"{name}.tv_in1k"
    return tagged if tagged in timm.models.get_arch_pretrained_cfgs(name) else name


def load_weights(model: nn.Module, name: str, weights: Weights, **options: Any) -> None:
    """Fill a model that `timm.create_model(name, **options)` made."""
    if isinstance(weights, Path):
        _load_file(model, name, weights)
    elif weights == "imagenet":
        model.load_state_dict(_imagenet(name, options).state_dict())


def _imagenet(name: str, options: dict[str, Any]) -> nn.Module:
    # timm asks the hub even for weights that it has, which fails or stalls on closed networks.
    hub_id = getattr(timm.get_pretrained_cfg(name), "hf_hub_id", None)
    cached = hub_id and try_to_load_from_cache(hub_id, "model.safetensors")
    overlay = {"file": cached} if isinstance(cached, str) else None
    try:
        return timm.create_model(name, pretrained=True, pretrained_cfg_overlay=overlay, **options)
    except Exception as error:  # The hub's client raises the errors of its HTTP library.
        raise InputError(
            f"cannot get ImageNet weights for {name} ({error}). Download them where there is a "
            "network and give the file as `weights`, or use `none`."
        ) from error


def _load_file(model: nn.Module, name: str, path: Path) -> None:
    """A classifier's or MoCo's checkpoint, which must hold exactly this backbone."""
    given = {_flat(_WRAPPERS.sub("", key)): each for key, each in _read(path).items()}
    state = model.state_dict()
    misfits = []
    for key, own in state.items():
        found = given.pop(_flat(key.removeprefix("model.")), None)
        if isinstance(found, Tensor) and found.shape == own.shape:
            state[key] = found
        elif not key.endswith("num_batches_tracked"):
            misfits.append(f"{key} is {'missing' if found is None else 'of another shape'}")
    misfits += [f"{key} is left over" for key in _left_over(given, model, name)]
    if misfits:
        raise InputError(
            f"{path}: does not fit {name}: {misfits[0]} ({counted(len(misfits), 'such tensor')}). "
            "Set `backbone` to the model that the file was saved from."
        )
    model.load_state_dict(state)


def _flat(key: str) -> str:
    """timm turns `stages.0` into `stages_0` when it cuts a model down to its features."""
    return key.replace(".", "_")


def _left_over(unused: Iterable[str], model: nn.Module, name: str) -> list[str]:
    """A deeper model of the same family has every key of a shallower one, and then these."""
    children = getattr(model, "model", model).named_children()
    parts = tuple(f"{part}_" for part, child in children if child.state_dict())
    inside = {key for key in unused if key.startswith(parts)}
    if inside:
        # Layers that were cut off with the classifier are no sign of another model.
        inside -= set(map(_flat, timm.create_model(name).state_dict()))
    return sorted(inside)


def _read(path: Path) -> dict[str, Any]:
    try:
        if path.suffix.lower() == ".safetensors":
            return load_file(path)
        content = torch.load(path, map_location="cpu", weights_only=True)
    except FileNotFoundError:
        raise InputError(
            f"{path}: no such file. Set `weights` to imagenet, none or a file."
        ) from None
    except (OSError, EOFError, LookupError, RuntimeError, SafetensorError, pickle.PickleError):
        content = None
    if not isinstance(content, dict):
        raise InputError(
            f"{path}: not a whole file of plain tensors; anything else could run code when "
            "loaded. Save the model's state_dict alone, or as safetensors."
        )
    nested = (content[key] for key in ("state_dict", "model") if isinstance(content.get(key), dict))
    return {str(key): each for key, each in next(nested, content).items()}
