"""timm's backbones by name, and the weights that they start from."""

import difflib
import functools
import inspect
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any, Literal

import timm
from huggingface_hub import try_to_load_from_cache
from pydantic import AfterValidator, Field
from torch import Tensor, nn

from trocar_trainables.backbones.weight_files import WeightsFile
from trocar_trainables.errors import InputError
from trocar_trainables.wording import counted, suggest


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
        load_file(model, name, WeightsFile.read(weights), **options)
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
            "network and give the file as `weights` with `normalization: timm`, or use `none`."
        ) from error


def load_file(model: nn.Module, name: str, file: WeightsFile, **options: Any) -> None:
    """As `load_weights`. Raises `InputError` unless the file holds exactly this backbone."""
    size = {key: options[key] for key in options.keys() & {"img_size"}}
    classifier = functools.cache(lambda: timm.create_model(name, **size))
    state, misfits = _match(model, file.tensors, classifier)
    if misfits:
        # timm can convert its models' original checkpoints, and resize a position embedding.
        convert = getattr(inspect.getmodule(classifier()), "checkpoint_filter_fn", None)
        body = {key: each for key, each in file.tensors.items() if not key.startswith("head")}
        with suppress(AssertionError, LookupError, RuntimeError, ValueError):
            converted = _match(model, convert(body, classifier()) if convert else {}, classifier)
            state, misfits = min((state, misfits), converted, key=lambda found: len(found[1]))
    if misfits:
        raise InputError(
            f"{file.path}: does not fit {name}: {misfits[0]} "
            f"({counted(len(misfits), 'such tensor')}). "
            "Set `backbone` to the model that the file was saved from."
        )
    model.load_state_dict(state)


def _match(
    model: nn.Module, tensors: Mapping[str, Tensor], classifier: Callable[[], nn.Module]
) -> tuple[dict[str, Tensor], list[str]]:
    """The model's state with these tensors in it, and a phrase for each one that does not fit."""
    given = {_flat(key): each for key, each in tensors.items()}
    state, misfits = model.state_dict(), []
    for key, own in state.items():
        found = given.pop(_flat(key.removeprefix("model.")), None)
        # A linear layer and a 1×1 convolution differ only in axes of length one.
        if found is not None and found.squeeze().shape == own.squeeze().shape:
            state[key] = found.reshape(own.shape)
        elif not key.endswith("num_batches_tracked"):
            misfits.append(f"{key} is {'missing' if found is None else 'of another shape'}")
    return state, misfits + [f"{key} is left over" for key in _left_over(given, model, classifier)]


def _flat(key: str) -> str:
    """timm turns `stages.0` into `stages_0` when it cuts a model down to its features."""
    return key.replace(".", "_")


def _left_over(
    unused: Iterable[str], model: nn.Module, classifier: Callable[[], nn.Module]
) -> list[str]:
    """The unused keys that show the file to be of a deeper model of the same family."""
    children = getattr(model, "model", model).named_children()
    parts = tuple(f"{part}_" for part, child in children if child.state_dict())
    inside = {key for key in unused if key.startswith(parts)}
    if inside:
        # Layers that were cut off with the classifier are no sign of another model.
        inside -= set(map(_flat, classifier().state_dict()))
    return sorted(inside)
