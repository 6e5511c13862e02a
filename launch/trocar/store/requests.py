"""What users ask of a sweep. Only its driver writes the record, so a request waits beside it.

Requests are numbered, and stay. The driver notes its answer in the same entry of the record as the
change itself, so each is carried out once, whenever the driver is killed.
"""

import json
import uuid
from collections.abc import Collection
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from typing import Any, Literal

from trocar.environment import user
from trocar.storage.sweep import SweepStore
from trocar.store.record import Record

_FOLDER = "requests"


@dataclass(frozen=True)
class Request:
    kind: Literal["add", "stop", "extend", "halt"]
    """`stop` is for one trial, and `halt` for the driver."""
    values: dict[str, Any] = field(default_factory=dict)
    """By dotted key: the parameters of a trial to add, or the changes to the space."""
    trial: int | None = None
    driver: int = 0
    """The fence of the driver that is to halt. A later one is not meant."""
    by: str = field(default_factory=user)

    def send(self, store: SweepStore) -> int:
        """Returns its number."""
        store.notes.local(_FOLDER).mkdir(parents=True, exist_ok=True)
        # Two equal requests still differ, as `create` needs.
        content = json.dumps([uuid.uuid4().hex, asdict(self)]).encode()
        number = max(_numbers(store), default=0) + 1
        while not store.notes.create(_key(number), content):
            number += 1
        return number


def read_requests(store: SweepStore, known: Collection[int]) -> dict[int, Request]:
    """All but the `known` ones, by number, oldest first."""
    found = {}
    for number in sorted(set(_numbers(store)).difference(known)):
        # One that is damaged must not stop the sweep.
        with suppress(ValueError, TypeError, LookupError):
            found[number] = Request(**json.loads(store.notes.read(_key(number)) or b"")[1])
    return found


def waiting(record: Record, store: SweepStore) -> dict[int, Request]:
    """Those that a driver has yet to answer."""
    found = read_requests(store, {act["request"] for act in record.header.acts})
    return {number: request for number, request in found.items() if request.kind != "halt"}


def _numbers(store: SweepStore) -> list[int]:
    return [int(name) for name in store.notes.list(_FOLDER) if name.isascii() and name.isdigit()]


def _key(number: int) -> str:
    return f"{_FOLDER}/{number:06d}"
