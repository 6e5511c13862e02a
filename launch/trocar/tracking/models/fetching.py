"""Fetching a registered model into a temporary folder."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from trocar.store.home import Home
from trocar.tracking.models.packaging import Unwrapped
from trocar.tracking.models.registry import Registry
from trocar_trainables import InputError


@contextmanager
def fetched(model: str, home: Home) -> Iterator[Unwrapped]:
    with tempfile.TemporaryDirectory() as scratch:
        found = Unwrapped.of(Registry(home).download(model, Path(scratch, "model")))
        if found is None:
            raise InputError(f"{model} is not a model that trocar promoted.")
        yield found
