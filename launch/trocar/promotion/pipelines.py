"""Importing the pipeline that a registered model was trained with."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from trocar.storage.home import Home
from trocar.store.record import Record
from trocar.tracking.models.packaging import ModelFolder
from trocar_trainables import InputError
from trocar_trainables.pipeline import BUILT_IN, Capabilities, find_pipeline
from trocar_trainables.runtime.recipe import add_code


@contextmanager
def capabilities_of(model: ModelFolder, home: Home, *required: str) -> Iterator[Capabilities]:
    """The optional members of a model's pipeline. Raises `InputError` if it lacks a `required` one.

    A user's own pipeline may be installed, or lie in the working folder or where its sweep had it.
    Failing those, the copy inside the model is imported.
    """
    name, sweep = model.pipeline_name, model.metadata.get("trocar.sweep")
    folders = [str(Path.cwd()), *model.metadata.get("trocar.code", ())]
    if name not in BUILT_IN and sweep in home.sweep_names():
        with suppress(InputError):
            folders += Record.read(home.sweep(sweep)).space.code
    copy = str(model.pipeline_code)
    add_code([*folders, copy])
    try:
        capabilities = Capabilities.of(find_pipeline(name))
        capabilities.require(name, *required)
        yield capabilities
    finally:
        # The copy is about to be deleted, so nothing later may import from it.
        sys.path.remove(copy)
        for module_name, module in list(sys.modules.items()):
            if str(getattr(module, "__dict__", {}).get("__file__")).startswith(copy):
                del sys.modules[module_name]
