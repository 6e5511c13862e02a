"""What `trocar list` prints."""

from typing import Any

from trocar.console.terminal import say, show, table
from trocar.storage.disk import size_text
from trocar.text.values import number


def print_inventory(found: dict[str, Any]) -> None:
    """Print the result of `trocar.list`."""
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
