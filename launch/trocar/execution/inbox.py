"""The driver's line to other commands: it fetches their requests, and publishes its pulse."""

import queue
import signal
import threading
import time
from contextlib import suppress

from trocar.errors import Interrupted
from trocar.storage.sweep import SweepStore
from trocar.store.pulse import LONGEST_PAUSE, Pulse
from trocar.store.record import Record
from trocar.store.requests import Request, read_requests

_PAUSE, _BUCKET_PAUSE = 0.5, 3


class Inbox:
    """It works in a thread, so that training never waits for a home that is slow or away."""

    def __init__(self, record: Record, store: SweepStore) -> None:
        self._store, self._fence = store, store.last_fence()
        self._known = {act["request"] for act in record.header.acts}
        self._requests: queue.SimpleQueue[tuple[int, Request]] = queue.SimpleQueue()
        self._must_halt, self._closed = False, threading.Event()
        self.pulse: Pulse | None = None
        self._fetch()
        self._thread = threading.Thread(target=self._follow, name="inbox", daemon=True)
        self._thread.start()

    def check(self) -> None:
        """Raise `Interrupted` if the driver has been asked to stop."""
        if self._must_halt:
            raise Interrupted(signal.SIGTERM)

    def take(self) -> list[tuple[int, Request]]:
        """The new requests, each with its number."""
        return [self._requests.get() for _ in range(self._requests.qsize())]

    def close(self) -> None:
        self._closed.set()
        self._thread.join(1)

    def _fetch(self) -> None:
        for number, request in read_requests(self._store, self._known).items():
            self._known.add(number)
            if request.kind != "halt":
                self._requests.put((number, request))
            elif request.driver == self._fence:
                self._must_halt = True

    def _follow(self) -> None:
        workers, written = None, 0.0
        while not self._closed.wait(_BUCKET_PAUSE if self._store.home.is_remote else _PAUSE):
            with suppress(OSError):
                self._fetch()
                is_old = time.monotonic() - written > LONGEST_PAUSE / 2
                if (pulse := self.pulse) and (is_old or pulse.workers != workers):
                    pulse.write(self._store)
                    workers, written = pulse.workers, time.monotonic()
