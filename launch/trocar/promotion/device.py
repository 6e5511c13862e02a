"""Where a registered model runs."""

from contextlib import suppress

from trocar.storage.home import Home
from trocar.store.record import Record
from trocar.tracking.models.packaging import ModelFolder
from trocar_trainables import InputError
from trocar_trainables.runtime.recipe import best_device


def device_for(model: ModelFolder, home: Home, gpus: float | None = None) -> str:
    """As `best_device`. Left out, `gpus` is that of the model's sweep, if this home has it."""
    if gpus is None and (sweep := model.metadata.get("trocar.sweep")) in home.sweep_names():
        with suppress(InputError):
            gpus = Record.read(home.sweep(sweep)).space.resources.gpus
    return best_device(gpus)
