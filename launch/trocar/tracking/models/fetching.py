"""Fetching a model to run it."""

import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from trocar.storage.home import Home
from trocar.tracking.inventory import own_champion
from trocar.tracking.models.folder import ModelFolder
from trocar_trainables import InputError


@contextmanager
def fetched(home: Home, model: str) -> Iterator[ModelFolder]:
    """A temporary copy of a name's champion, or of what a URI points to, if trocar exported it."""
    with tempfile.TemporaryDirectory() as scratch:
        if stored := own_champion(home, model):
            folder = shutil.copytree(stored, Path(scratch, "model"))
        else:
            from trocar.tracking.models.registry import Registry  # MLflow is slow to import.

            folder = Registry(home).download(model, Path(scratch, "model"))
        if (found := ModelFolder.of(folder)) is None:
            raise InputError(f"{model} is not a model that trocar promoted.")
        if found.is_logged:
            raise InputError(
                f"{model} was logged by a script, so trocar cannot run it. Load it with "
                "mlflow.pyfunc.load_model, or with its own flavour's load_model."
            )
        yield found
