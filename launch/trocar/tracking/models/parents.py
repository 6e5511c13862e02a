"""Fetching the registered models that a space's parameters name, for trials to start from."""

import functools
import logging
import shutil
from collections.abc import Mapping
from pathlib import Path

from trocar.storage.home import Home
from trocar.store.header import Pin
from trocar_spaces import Space
from trocar_spaces.paths import model_uris
from trocar_trainables import InputError
from trocar_trainables.stages import stage

_log = logging.getLogger(__name__)


def fetch_parents(
    space: Space, home: Home, pinned: Mapping[str, Pin]
) -> tuple[dict[str, Pin], dict[str, str]]:
    """For each `models:/` URI in the space: its version, and its export's folder in the cache.

    A URI in `pinned` keeps that version, wherever its alias has moved. MLflow is asked only for
    what is neither pinned nor cached. Raises `InputError` if a model cannot be had.
    """
    pins, folders = dict(pinned), {}
    for uri in model_uris(space):
        if uri not in pins:
            pins[uri] = _fetch(uri, home)
        pin = pins[uri]
        restore = functools.partial(_restore, pin, home)
        folders[uri] = str(stage(home.cache, "models", pin["content"], restore))
        if uri != pin["version"]:
            _log.info(f"{uri} stands for {pin['version']}.")
    return pins, folders


def _fetch(uri: str, home: Home) -> Pin:
    # Most spaces need neither MLflow nor Optuna.
    from trocar.tracking.models.fetching import fetched
    from trocar.tracking.models.registry import Registry

    version = Registry(home).numbered_uri(uri)
    with fetched(home, version) as model:
        stage(home.cache, "models", model.content, functools.partial(_copy, model.export))
        return Pin(version=version, content=model.content)


def _restore(pin: Pin, home: Home, folder: Path) -> None:
    from trocar.tracking.models.fetching import fetched

    with fetched(home, pin["version"]) as model:
        if model.content != pin["content"]:
            raise InputError(
                f"{pin['version']} is no longer the model that this sweep began from. Use the "
                "MLflow that it began with, or start another sweep with name=..."
            )
        _copy(model.export, folder)


def _copy(export: Path, folder: Path) -> None:
    shutil.copytree(export, folder, dirs_exist_ok=True)
