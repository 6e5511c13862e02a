"""`trocar list`: a home's sweeps and models, with their best scores and sizes."""

from dataclasses import asdict
from typing import Any

from trocar.console.terminal import warn
from trocar.storage.disk import stored_size
from trocar.storage.home import Home, HomePath
from trocar.storage.sweep import SweepStore
from trocar.store.record import Record
from trocar.tracking.elsewhere import served_sweeps, spare_home
from trocar.tracking.entries import sweep_row
from trocar.tracking.inventory import list_models, sweep_size
from trocar.tracking.server import Server
from trocar_trainables import InputError

_UNREADABLE = {"name": "", "state": "unreadable"} | dict.fromkeys(
    ["owner", "trials", "objective", "best", "size", "error"]
)


def list(*, home: HomePath = None) -> dict[str, Any]:
    """List a home's sweeps and models, or the MLflow server's where no sweep has run in the home.

    Args:
        home: The home folder. Left out, it is `TROCAR_HOME` or `./trocar-home`.

    Returns:
        What `trocar list --json` prints: `home`, `size`, `cache_size`, `sweeps`, `models`, and
        `server` if the sweeps are its. Sizes are in bytes. `models` is None if MLflow cannot be
        reached.

    Raises:
        InputError: The home does not exist, and no MLflow server answers.
    """
    place, models, server = Home.at(home), None, None
    if not ((exists := place.exists()) or Server(place).is_served):
        raise InputError(f"there is no home at {place}. Is --home right?")
    sweeps = [_describe(place.sweep(name)) for name in place.sweep_names()]
    try:
        if not (sweeps or place.has_had_sweeps()) and Server(place).is_served:
            sweeps, server = [_UNREADABLE | row for row in served_sweeps()], Server(place).name
        models = [asdict(row) for row in list_models(place if exists else spare_home())]
    except InputError as error:
        if not exists:
            raise InputError(f"there is no home at {place}, and trocar {error}") from None
        warn(f"The models are not listed: {error}")
    return {
        "home": str(place),
        "size": place.size(),
        "cache_size": stored_size(place.cached),
        "sweeps": sweeps,
        "models": models,
        "server": server,
    }


def _describe(store: SweepStore) -> dict[str, Any]:
    row: dict[str, Any] = _UNREADABLE | {"name": store.name}
    try:
        row["size"] = sweep_size(store)
        record = Record.read(store)
    except (InputError, OSError) as error:
        return row | {"error": str(error)}
    return row | sweep_row(record)
