"""`trocar promote`: registering a sweep's winner."""

import tempfile
from pathlib import Path

from trocar.console.terminal import command, say
from trocar.promotion.candidate import Candidate
from trocar.promotion.gate import Gate
from trocar.promotion.promoter import Promoter, Promotion
from trocar.store.home import Home, HomePath
from trocar.tracking.mirror.thread import sync
from trocar.tracking.models.registry import Registry, checked


def promote(
    sweep: str,
    name: str,
    *,
    trial: int | None = None,
    ensemble: bool = False,
    force: bool = False,
    confidence: float = Gate.confidence,
    margin: float = Gate.margin,
    home: HomePath = None,
) -> Promotion:
    """Register a sweep's winner under `name`, and put it to the gate against the champion."""
    place = Home.at(home)
    checked(name)
    candidate = Candidate.pick(place, sweep, trial, ensemble)
    registry = Registry(place)
    sync(sweep, home=home, tell=say)
    say(f"Promoting {candidate.describe()}.")
    for member in candidate.trials:
        if (state := candidate.record.state(member)) != "completed":
            say(f"Trial {member.number} is {state}, and has not been trained to full length.")
    if not candidate.record.header.finished:
        say("The sweep has not finished, and may yet find a better one.")
    with registry.changing(), tempfile.TemporaryDirectory() as scratch:
        promotion = Promoter(registry, candidate, name, Path(scratch)).run(
            Gate(confidence, margin), force
        )
    if promotion.is_champion:
        say(f"Version {promotion.version} is the champion of {name}.")
        say(f"Next: {command(place, 'predict', name, 'INPUT', '--out', 'predictions')}")
    else:
        say(f"Refused. Version {promotion.version} is the challenger; --force overrides the gate.")
    return promotion
