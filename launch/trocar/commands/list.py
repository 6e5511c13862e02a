"""What a home holds: its sweeps and models, with their best scores and sizes."""

from dataclasses import asdict
from typing import Any

from trocar.console.terminal import say, show, table, warn
from trocar.store.home import Home, HomePath, SweepFolder
from trocar.store.ranking import winner
from trocar.store.record import Record
from trocar.store.sizes import size_of, size_text
from trocar.text.values import number
from trocar.tracking.housekeeping import list_models, sweep_size
from trocar_trainables import InputError


def list(*, home: HomePath = None) -> dict[str, Any]:
    """A home's `sweeps` and `models`, as `trocar list --json` prints them. Sizes are in bytes.

    `models` is None if MLflow cannot be reached.
    """
    place, models = Home.at(home), None
    if not place.root.is_dir():
        raise InputError(f"there is no home at {place.root}. Is --home right?")
    try:
        models = [asdict(row) for row in list_models(place)]
    except InputError as error:
        warn(f"The models are not listed: {error}")
    return {
        "home": str(place.root),
        "size": size_of(place.root),
        "cache_size": size_of(place.cache),
        "sweeps": [_describe(place, place.sweep(name)) for name in place.sweep_names()],
        "models": models,
    }


def _describe(home: Home, folder: SweepFolder) -> dict[str, Any]:
    row: dict[str, Any] = {"name": folder.root.name, "state": "unreadable"}
    row |= dict.fromkeys(["trials", "objective", "best", "size", "error"])
    try:
        row["size"] = sweep_size(home, folder)
        record = Record.read(folder)
    except (InputError, OSError) as error:
        return row | {"error": str(error)}
    best = winner(record)
    return row | {
        "state": record.phase,
        "trials": len(record.searched),
        "objective": record.goal.objective,
        "best": best and {"trial": best.number, "value": best.value(record.goal)},
    }


def print_inventory(found: dict[str, Any]) -> None:
    """Print what `list` returned."""
    sweeps = [
        (
            *(sweep[key] for key in ("name", "state", "trials", "objective")),
            sweep["best"] and sweep["best"]["value"],
            size_text(sweep["size"] or 0),
        )
        for sweep in found["sweeps"]
    ]
    models = [
        (
            *(model[key] for key in ("name", "champion", "sweep")),
            ", ".join(f"{name} {number(value)}" for name, value in model["scores"].items()),
            size_text(model["size"]),
        )
        for model in found["models"] or ()
    ]
    for columns, rows in (
        (["sweep", "state", "trials", "objective", "best", "size"], sweeps),
        (["model", "champion", "from sweep", "scores", "size"], models),
    ):
        if rows:
            show(table(columns, rows))
            say("")
    for sweep in found["sweeps"]:
        if sweep["error"]:
            say(f"{sweep['name']}: {sweep['error']}")
    say(
        f"{found['home']} holds {'' if sweeps else 'no sweep, and '}{size_text(found['size'])}, "
        f"of which the cache takes {size_text(found['cache_size'])}."
    )
