"""Copying a training's state, so that it can be written while training goes on."""

import copy
from typing import Any

from torch import Tensor


def snapshot(state: Any) -> Any:
    """A deep copy with its tensors on the host, where they take none of a GPU's memory."""
    if isinstance(state, Tensor):
        return state.detach().to("cpu", copy=True)
    if isinstance(state, dict):
        # A module's state is a dict with an attribute, which holds its layers' versions.
        copied = copy.copy(state)
        for key, value in state.items():
            copied[key] = snapshot(value)
        return copied
    if type(state) in (list, tuple):
        return type(state)(map(snapshot, state))
    return copy.deepcopy(state)
