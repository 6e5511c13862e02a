"""What a driver is doing just now. It is kept beside the record, and no decision rests on it."""

import json
import time
from dataclasses import asdict, dataclass, field, replace
from typing import Literal, TypedDict

from trocar.storage.sweep import SweepStore
from trocar.store.record import Record

_FILE = "pulse.json"
LONGEST_PAUSE = 15
"""A driver writes its pulse at least this often, in seconds."""


class Worker(TypedDict):
    trial: int
    doing: Literal["setting up", "training"]
    until: int
    """The epoch at which it pauses or ends."""
    since: float
    """The sweep's running time when the set-up or the present epoch began."""
    step: str
    """How far it is within that, as in `Training: 40 of 85`, if the pipeline says so."""


@dataclass(frozen=True)
class Pulse:
    seconds: float
    """The sweep's running time."""
    workers: list[Worker] = field(default_factory=list)
    slots: int = 1
    """The most legs that have run at once."""
    leg_seconds: float = 0
    """What a leg usually takes besides its epochs."""

    def write(self, store: SweepStore) -> None:
        store.notes.write(_FILE, json.dumps([time.time(), asdict(self)]).encode())

    @staticmethod
    def read(record: Record, store: SweepStore) -> "Pulse":
        try:
            written, fields = json.loads(store.notes.read(_FILE) or b"")
        except ValueError:
            return Pulse(record.seconds)
        pulse = Pulse(**fields)
        if record.phase != "running":
            return replace(pulse, seconds=record.seconds, workers=[])
        # Another machine's clock may be wrong.
        age = min(max(0, time.time() - written), LONGEST_PAUSE)
        workers = [each for each in pulse.workers if each["trial"] < len(record.trials)]
        return replace(pulse, seconds=max(pulse.seconds + age, record.seconds), workers=workers)
