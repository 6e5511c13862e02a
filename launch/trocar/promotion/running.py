"""Running a registered model: the pipeline that it was trained with, and the device."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from trocar.promotion.migrations import noted_code
from trocar.store.record import Record
from trocar.tracking.models.folder import ModelFolder
from trocar_trainables.pipeline import Capabilities, find_pipeline
from trocar_trainables.runtime.recipe import best_device
from trocar_trainables.user_code.imports import add_code


@contextmanager
def capabilities_of(model: ModelFolder, sweep: Record | None) -> Iterator[Capabilities]:
    """Import a model's pipeline, for use within the block.

    A user's own pipeline may be installed, or lie in the working folder or where its sweep had it.
    Failing those, the copy inside the model is imported.
    """
    copy = str(model.pipeline_code)
    add_code([str(Path.cwd()), *noted_code(model), *(sweep.space.code if sweep else ()), copy])
    try:
        yield Capabilities.of(find_pipeline(model.pipeline_name))
    finally:
        # The copy is about to be deleted, so nothing later may import from it.
        sys.path.remove(copy)
        for module_name, module in list(sys.modules.items()):
            if str(getattr(module, "__dict__", {}).get("__file__")).startswith(copy):
                del sys.modules[module_name]


def device_for(sweep: Record | None, gpus: float | None) -> str:
    """As `best_device`. If `gpus` is None, it is that of the model's sweep."""
    return best_device(sweep.space.resources.gpus if sweep and gpus is None else gpus)
