"""`trocar rollback`: restoring the previous champion."""

from trocar.store.home import Home, HomePath
from trocar.tracking.entries import LONGEST_TEXT as LONGEST_TEXT
from trocar.tracking.models.registry import _REPLACED, Registry
from trocar_trainables import InputError


def rollback(model: str, *, home: HomePath = None) -> int:
    """Make the champion's predecessor the champion again, and return its version."""
    registry = Registry(Home.at(home))
    with registry.changing():
        champion = registry.champion(model)
        if not (previous := champion.tags.get(_REPLACED)):
            raise InputError(f"version {champion.version} of {model} replaced no champion.")
        registry.set_champion(model, previous)
        registry.client.set_model_version_tag(model, champion.version, "trocar.rolled_back", "yes")
        return int(registry.champion(model).version)
