"""Checking and completing the space of a command or a function."""

import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Any

from trocar_spaces.paths import absolute
from trocar_spaces.space import COMMAND, Space
from trocar_trainables import InputError
from trocar_trainables.adapters.command import Command
from trocar_trainables.adapters.function import Function
from trocar_trainables.user_code.pickling import OFFERED


def complete_script(document: dict[str, Any], base: Callable[[str], Path]) -> dict[str, Any]:
    """The space with its script's folder and length. Raises `InputError` for keys that clash."""
    space = Space.model_validate(document)
    if not space.metrics:
        if space.pipeline in (COMMAND, *OFFERED) or inspect.isroutine(space.pipeline_class()):
            raise InputError(
                "metrics: is required for a command or a function, as in `{accuracy: max}`."
            )
        if unused := sorted({"arguments", "folder"} & document.keys()):
            raise InputError(f"{unused[0]}: is only for a command or a function.")
        return document
    folder = absolute(space.folder or ".", base("folder"))
    if not Path(folder).is_dir():
        raise InputError(f"folder: {folder} is no folder.")
    if space.data:
        raise InputError("data: a command or a function does not get it. Move it into `params`.")
    script = Space.model_validate(document := document | {"folder": folder}).script
    if isinstance(script, Command) and space.confirm and "seed" not in script.uses:
        raise InputError("confirm: the repeats need other seeds. Put {seed} into the command.")
    if isinstance(script, Function) and "epochs" not in space.budget.model_fields_set:
        length = {"epochs": script.own_epochs} if script.own_epochs else {}
        document["budget"] = document.get("budget", {}) | length
    return document
