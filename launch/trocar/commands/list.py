"""`trocar list`: a home's sweeps and models, with their best scores and sizes."""

from dataclasses import asdict
from typing import Any

from trocar.analysis.ranking import winner
from trocar.console.terminal import warn
from trocar.storage.disk import size_of
from trocar.storage.home import Home, HomePath
from trocar.storage.sweep import SweepStore
from trocar.store.record import Record
from trocar.tracking.housekeeping import list_models, sweep_size
from trocar_trainables import InputError


def list(*, home: HomePath = None) -> dict[str, Any]:
    """List a home's sweeps and models.

    Args:
        home: The home folder. Left out, it is `TROCAR_HOME` or `./trocar-home`.

    Returns:
        What `trocar list --json` prints: `home`, `size`, `cache_size`, `sweeps` and `models`.
        Sizes are in bytes. `models` is None if MLflow cannot be reached.

    Raises:
        InputError: The home does not exist.
    """
    place, models = Home.at(home), None
    if not place.exists():
        raise InputError(f"there is no home at {place}. Is --home right?")
    try:
        models = [asdict(row) for row in list_models(place)]
    except InputError as error:
        warn(f"The models are not listed: {error}")
    return {
        "home": str(place),
        "size": place.size(),
        "cache_size": size_of(place.cache),
        "sweeps": [_describe(place.sweep(name)) for name in place.sweep_names()],
        "models": models,
    }


def _describe(store: SweepStore) -> dict[str, Any]:
    row: dict[str, Any] = {"name": store.name, "state": "unreadable"}
    row |= dict.fromkeys(["trials", "objective", "best", "size", "error"])
    try:
        row["size"] = sweep_size(store)
        record = Record.read(store)
    except (InputError, OSError) as error:
        return row | {"error": str(error)}
    best = winner(record)
    return row | {
        "state": record.phase,
        "trials": len(record.searched),
        "objective": record.goal.objective,
        "best": best and {"trial": best.number, "value": best.value(record.goal)},
    }
