"""The space of a sweep that trains another's leaders for longer."""

from typing import Any

from trocar.analysis.ranking import finalists, is_feasible, ranked
from trocar.storage.sweep import SweepStore
from trocar.store.record import Record
from trocar_trainables import InputError


def longer_space(store: SweepStore, epochs: int, leaders: int, name: str | None) -> dict[str, Any]:
    record, name = Record.read(store), name or f"{store.name[:50]}-{epochs}"
    space, goal = record.space, record.goal
    if space.is_grid:
        raise InputError("a grid compares all its cells. Sweep it with name=... budget.epochs=...")
    if epochs <= space.budget.epochs or leaders < 1:
        raise InputError(f"give one leader or more, and over {space.budget.epochs} epochs.")
    if (begun := store.home.sweep(name)).exists():
        # The leaders may have changed since.
        keys = Record.read(begun).header.space
        if (keys["search"]["warm_start"], keys["budget"]["epochs"]) != ([store.name], epochs):
            raise InputError(f"another sweep is called {name!r}. Give another --name.")
        return keys
    order = [*(each.trial for each in finalists(record)), *ranked(record.searched, goal)]
    if not (best := [t for t in dict.fromkeys(order) if is_feasible(t, goal)][:leaders]):
        raise InputError(f"{store.name} has no trial with a score to train for longer.")
    trials = list(dict.fromkeys(filter(None, [record.baseline, *best])))
    # If the space holds the defaults, the search begins with them.
    defaults = space.locate({})
    has_more = space.complete(defaults) == defaults and record.find(defaults) not in trials
    search = {
        "early_stopping": False,
        "start": [record.with_versions(trial.params) for trial in trials],
        "warm_start": [store.name],
    }
    keys = record.header.space
    return keys | {
        "name": name,
        "params": record.with_versions(space.params),
        "budget": keys["budget"]
        | {"epochs": epochs, "trials": len(trials) + has_more, "hours": None},
        "search": keys["search"] | search,
    }
